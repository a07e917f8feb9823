"""The families, by name."""

from collections.abc import Sequence
from typing import Literal

from betajax.core.families.base import Family, Predictor, Role, RowTerms, Support
from betajax.core.families.beta import Beta
from betajax.core.families.extended import ExtendedBeta
from betajax.core.families.laguerre import LaguerreBeta
from betajax.core.families.normal import Gaussian, LogitNormal
from betajax.core.families.point_masses import InflatedBeta, OrderedBeta
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import require_choice, require_whole

__all__ = [
    "FAMILIES",
    "Family",
    "FamilyName",
    "Link",
    "PrecisionLink",
    "Predictor",
    "Role",
    "RowTerms",
    "Support",
    "make_family",
]

FamilyName = Literal["beta", "extended-beta", "ordered-beta", "inflated-beta", "logit-normal", "gaussian"]
Link = Literal["logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity"]
PrecisionLink = Literal["log", "identity", "sqrt"]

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
    """`masses` restores a family that was settled on its data."""
    require_choice("family", name, FAMILIES)
    kind = FAMILIES[name]
    settings = (kind.links[0] if link is None else link, precision_link, approximation)
    if nodes is None:
        family = kind(*settings)
    elif kind is ExtendedBeta:
        require_whole("number of nodes", nodes, least=2)
        limits.require_within(
            limits.LAGUERRE_NODES, nodes, "The number of nodes", "Omit `nodes` for the exact integral."
        )
        family = LaguerreBeta(*settings, nodes=int(nodes))
    else:
        raise DataError(f"`nodes` belongs to the extended-beta family's integral, and the {name} family has none.")
    low, high = map(bool, masses)
    return (None if low or high else family.limit) or family.settled(low, high)
