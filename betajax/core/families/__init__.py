"""The families, by name.

`settings` holds what a family's three parts share. `row_likelihood`, `starting_values` and `predictive` each define
one part, and `base` joins them. A family has one file, in which each part is a class.
"""

from collections.abc import Sequence

from betajax.core.families.base import Family
from betajax.core.families.beta import Beta
from betajax.core.families.extended import ExtendedBeta
from betajax.core.families.gaussian import Gaussian
from betajax.core.families.inflated import InflatedBeta
from betajax.core.families.laguerre import LaguerreBeta
from betajax.core.families.logit_normal import LogitNormal
from betajax.core.families.ordered import OrderedBeta
from betajax.core.families.row_likelihood import RowTerms
from betajax.core.families.settings import Predictor, Role, Support
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import require_choice, require_whole

__all__ = [
    "FAMILIES",
    "Family",
    "Predictor",
    "Role",
    "RowTerms",
    "Support",
    "make_family",
]

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Beta, LogitNormal, Gaussian, ExtendedBeta, OrderedBeta, InflatedBeta)
}


def make_family(
    name: str = "beta",
    link: str | None = None,
    precision_link: str = "log",
    approximation: str | None = None,
    nodes: int | None = None,
    masses: Sequence[bool] = (True, True),
) -> Family:
    """Build a family from the user's choices. `masses` says whether the data reaches each bound."""
    require_choice("family", name, FAMILIES)
    kind = FAMILIES[name]
    if link is None:
        link = kind.links[0]
    if nodes is None:
        family = kind(link, precision_link, approximation)
    elif kind is ExtendedBeta:
        require_whole("number of nodes", nodes, least=2)
        limits.require_within(
            limits.LAGUERRE_NODES, nodes, "The number of nodes", "Omit `nodes` for the exact integral."
        )
        family = LaguerreBeta(link, precision_link, approximation, nodes=int(nodes))
    else:
        raise DataError(f"`nodes` belongs to the extended-beta family's integral, and the {name} family has none.")
    low, high = map(bool, masses)
    if not low and not high and family.limit is not None:
        return family.limit
    return family.for_bounds_reached(low, high)
