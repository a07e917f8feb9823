"""Terms and coefficients by the names that users type: "x" for the first submodel that has it, or "precision.x"."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from betajax.messages.wording import require_choice


class Term(NamedTuple):
    submodel: str
    name: str
    columns: tuple[int, ...]  # among all parameters


def terms_behind(columns: Sequence[str], owners: Sequence[Sequence[str]], submodel: int) -> Sequence[str]:
    """The formula term of each column. A column of an array, or a cutpoint, is its own."""
    known = owners[submodel] if owners else ()
    return known if len(known) == len(columns) > 1 or (len(known) == 1 and known[0] != "Intercept") else columns


def name_terms(names: Mapping[str, Sequence[str]], owners: Sequence[Sequence[str]] = ()) -> dict[str, Term]:
    """Every coefficient, and with `owners` every formula term, under each of its spellings."""
    known: dict[str, Term] = {}
    first = 0
    for index, (submodel, columns) in enumerate(names.items()):
        members: dict[str, dict[int, None]] = {}
        terms = terms_behind(columns, owners, index)
        for offset, labels in enumerate(zip(terms, columns, strict=True)):
            for label in labels:
                members.setdefault(label, {})[first + offset] = None
        for label, found in members.items():
            known[f"{submodel}.{label}"] = Term(submodel, label, tuple(found))
            known.setdefault(label, known[f"{submodel}.{label}"])
        first += len(columns)
    return known


def find_terms(wanted: str | Sequence[str], known: Mapping[str, Term]) -> list[Term]:
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in names:
        require_choice("term", name, known)
    return list(dict.fromkeys(known[name] for name in names))
