"""Decides for each factor in each term whether it is coded by contrasts or in full, with a column for every level."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from betajax.data.formula import Term


class Product(NamedTuple):
    """A run of a term's columns. It multiplies `factors`, of which those in `contrasted` are coded by contrasts."""

    term: int  # the term's place in its part
    factors: tuple[str, ...]
    contrasted: tuple[str, ...]


def contrasted_in_r(terms: Sequence[Term], categorical: Collection[str]) -> list[set[str]]:
    """List for each term the factors that R codes by contrasts.

    R does so when the rest of the term lies within an earlier term. With no intercept, the first term that has a
    factor is coded in full.
    """
    lacks_intercept = () not in terms
    earlier: set[frozenset[str]] = {frozenset()}
    found = []
    for term in terms:
        factors = [factor for factor in term if factor in categorical]
        if factors and lacks_intercept:
            factors = []
            lacks_intercept = False
        found.append({factor for factor in factors if frozenset(term) - {factor} in earlier})
        earlier.update(map(frozenset, _subsets(term)))
    return found


def _subsets(factors: Sequence[str]) -> list[tuple[str, ...]]:
    return [subset for size in range(len(factors) + 1) for subset in itertools.combinations(factors, size)]


def full_rank_products(
    terms: Sequence[Term], spanning: Collection[str], contrasted: Sequence[Collection[str]]
) -> list[Product]:
    """Split the terms into products that span the same columns, with none redundant.

    The columns of each factor in `spanning` add up to a constant. Coded in full, it is therefore a constant plus its
    contrasts, and its term is a sum of products with and without it. Products that earlier terms hold are left out.
    `contrasted` lists for each term the factors that are not coded in full.
    """
    covered: set[frozenset[str]] = set()
    found = []
    for place, term in enumerate(terms):
        in_full = [factor for factor in term if factor in spanning and factor not in contrasted[place]]
        products: list[Product] = []
        for chosen in _subsets(in_full):
            factors = tuple(factor for factor in term if factor in chosen or factor not in in_full)
            if frozenset(factors) not in covered:
                covered.add(frozenset(factors))
                _add_merged(Product(place, factors, tuple(name for name in factors if name in spanning)), products)
        found += products
    return found


def _add_merged(product: Product, products: list[Product]) -> None:
    """A product, plus the same product times a factor's contrasts, equals the product times that factor in full."""
    for other in products:
        for factor in product.contrasted:
            rest = tuple(name for name in product.factors if name != factor)
            contrasted = tuple(name for name in product.contrasted if name != factor)
            if (rest, contrasted) == (other.factors, other.contrasted):
                products.remove(other)
                _add_merged(product._replace(contrasted=contrasted), products)
                return
    products.append(product)
