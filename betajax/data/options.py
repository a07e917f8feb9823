"""The options that describe a model, whichever way its data comes."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from betajax.core.families import FAMILIES, Family, make_family
from betajax.data.response import Bounds
from betajax.errors import DataError
from betajax.io.options import DecimalMark, FileOptions
from betajax.messages.wording import quoted, require_choice

FamilyName: TypeAlias = Literal[
    "auto", "beta", "extended-beta", "ordered-beta", "inflated-beta", "logit-normal", "gaussian"
]
LinkName: TypeAlias = Literal["logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity"]
PrecisionLinkName: TypeAlias = Literal["log", "identity", "sqrt"]
Approximation: TypeAlias = Literal["stirling"]
Optimizer: TypeAlias = Literal["auto", "newton", "lbfgs"]
Information: TypeAlias = Literal["observed", "expected"]
Ranking: TypeAlias = Literal["mass", "loglik"]
Prediction: TypeAlias = Literal[
    "mean", "median", "precision", "scale", "variance", "quantile", "link", "p_lower", "p_upper"
]
Device: TypeAlias = Literal["auto", "cpu", "gpu"]


class ModelOptions(TypedDict, total=False):
    """`Model` documents them."""

    family: str | None
    link: str | None
    precision_link: str
    bounds: tuple[float, float] | None
    weights: Any
    approximation: str | None
    nodes: int | None
    squeeze: bool
    submodels: Mapping[str, Any] | None
    row_effects: str | Sequence[str]
    encoding: str | None
    decimal: DecimalMark | None
    sheet: str | None
    header_row: int | None
    skip_rows: int | Sequence[int]


class Specification(NamedTuple):
    """Checked options. The family has all its submodels, until it is settled on the data."""

    family: Family
    family_given: bool
    bounds: Bounds
    bounds_given: bool
    weights: Any
    squeeze: bool
    submodels: Mapping[str, Any]  # for the predictors after the second: terms, or with arrays a design
    row_effects: tuple[int, ...]  # which of the first two predictors have them
    file_options: FileOptions

    @classmethod
    def of(cls, options: ModelOptions) -> "Specification":
        for name in options:
            require_choice("option", name, ModelOptions.__annotations__)
        nodes = options.get("nodes")
        is_named = options.get("family") not in (None, "auto")
        default_name = "beta" if nodes is None else "extended-beta"
        family = make_family(
            (options["family"] or "") if is_named else default_name,
            options.get("link"),
            options.get("precision_link", "log"),
            options.get("approximation"),
            nodes,
        )
        bounds = options.get("bounds")
        effects = options.get("row_effects") or ()
        effects = [effects] if isinstance(effects, str) else effects
        for submodel in effects:
            require_choice("submodel for row effects", submodel, family.formula_submodels)
        return cls(
            family,
            is_named or nodes is not None or family.approximation is not None,
            Bounds.parse(bounds),
            bounds is not None,
            options.get("weights"),
            bool(options.get("squeeze")),
            _checked_submodels(family, options.get("submodels")),
            tuple(sorted(set(map(family.submodels.index, effects)))),
            FileOptions.among(options),
        )

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Specification":
        """From a public call's `locals()`, so that its explicit signature need not list each option again."""
        options: Any = {name: arguments[name] for name in ModelOptions.__annotations__ if name in arguments}
        return cls.of(options)

    def for_data_on_a_bound(self) -> "Specification":
        if self.family_given or self.squeeze:
            return self
        return self._replace(family=FAMILIES["extended-beta"](self.family.link, self.family.precision_link))


def _checked_submodels(family: Family, given: Any) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise DataError("Give `submodels` as a dict, such as {'zero': 'x', 'one': 'x + z'}.")
    if given and (family.others_submodel or not family.other_submodels):
        raise DataError(
            f"The {family.name} family takes no terms for {quoted(given)}. The first two submodels' terms go in the "
            "formula; `submodels` is for inflated-beta's 'zero' and 'one', and extended-beta's 'exceedance'."
        )
    for name in given:
        require_choice("submodel", name, family.other_submodels)
    return given
