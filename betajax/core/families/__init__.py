"""The families, by name."""

from betajax.core.families.base import Family, RowTerms, Support
from betajax.core.families.beta import Beta
from betajax.core.families.normal import Gaussian, LogitNormal
from betajax.wording import require_choice

__all__ = ["FAMILIES", "Family", "RowTerms", "Support", "make_family"]

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Beta, LogitNormal, Gaussian)}


def make_family(
    name: str = "beta", link: str | None = None, precision_link: str = "log", approximation: str | None = None
) -> Family:
    require_choice("family", name, FAMILIES)
    family = FAMILIES[name]
    return family(family.links[0] if link is None else link, precision_link, approximation)
