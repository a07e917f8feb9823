"""`Model`: the front that joins data, an estimator and a result."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from betajax.core.families import Family
from betajax.data.dataset import Dataset
from betajax.data.inputs import dataset_from_arrays, dataset_from_formula
from betajax.data.options import ModelOptions, Specification
from betajax.errors import DataError
from betajax.fitting.gradient_check import GradientCheck, compare_derivatives
from betajax.fitting.objective import evaluator
from betajax.fitting.run import Search, fit_by_likelihood
from betajax.fitting.search import plan_for
from betajax.fitting.starts import starts_from
from betajax.io.files import PathLike
from betajax.messages import limits
from betajax.messages.wording import require_choice, require_whole
from betajax.results import storage
from betajax.results.fit import Fit
from betajax.results.labels import as_coefficients
from betajax.runtime.devices import DEVICES, local_devices
from betajax.runtime.threads import blas_threads_for

if TYPE_CHECKING:  # the other estimators are imported on use, since start-up time counts
    from betajax.bayes.posterior import Posterior
    from betajax.selection.result import Selected

_ROWS_FOR_A_GPU = 100_000
_COVARIANCES = {"observed": "observed", "expected": "expected", "sandwich": "observed", "sandwich-expected": "expected"}


def require_fit_options(family: Family, optimizer: str, cov: str, rank: str, seed: int) -> None:
    require_choice("optimizer", optimizer, ("auto", "newton", "lbfgs"))
    require_choice("cov", cov, ("observed", "expected"))
    if cov == "expected" and not family.has_expected_information:
        raise DataError(f"The {family.name} family's expected information has no closed form. Use the observed one.")
    require_choice("rank", rank, ("mass", "loglik"))
    require_whole("seed", seed, least=0)


def count_starts(starts: Any, parameters: int) -> int | None:
    """None for "auto"."""
    if isinstance(starts, str) and starts == "auto":
        return None
    require_whole("number of starts", starts, least=1)
    limits.require_within(
        min(limits.STARTS, limits.START_CELLS // parameters**2), starts, "The number of starts", "Use fewer."
    )
    return int(starts)


def _require_bias_formula(dataset: Dataset) -> None:
    dataset.require_no_effects("Bias correction")
    if not dataset.schema.family.has_bias_formula:
        raise DataError(
            "Bias correction needs the third moments of the score, which have closed forms for the beta (without an "
            "approximation), logit-normal and gaussian families. Use fit.bootstrap(), whose intervals allow for bias."
        )


class Model:
    """A regression of a bounded response, with a submodel for its mean and another for its precision or scale.

    formula: "y ~ mean terms | precision terms". Without the second part the precision is constant. Either
        part may have random intercepts, such as (1 | listener).
    table: a pandas, polars or Arrow table, a dict of columns, or a file's path.
    family: "beta", "extended-beta", "ordered-beta", "inflated-beta", "logit-normal" or "gaussian". The default is
        "beta", or "extended-beta" if the response touches a bound.
    link: for the mean. The default is "logit", or "identity" for the gaussian family.
    precision_link: "log", "identity" or "sqrt", for the precision or scale.
    bounds: the ends of the response's scale, if they are not 0 and 1.
    weights: a column's name or one value per row. They multiply the rows' log-likelihoods.
    approximation: "stirling" drops the remainder of Stirling's formula from the beta density.
    submodels: terms for inflated-beta's "zero" and "one", or extended-beta's "exceedance". With arrays, designs.
    nodes: take extended-beta's integral on this many Gauss–Laguerre nodes, as betareg does with 20.
    squeeze: replace y by (y (n - 1) + ½) / n, which moves it off the bounds.
    row_effects: the submodels, of the first two, whose predictor has normal noise in every row.
    """

    dataset: Dataset

    def __init__(self, formula: str, table: Any, **options: Unpack[ModelOptions]) -> None:
        self.dataset = dataset_from_formula(formula, table, Specification.of(options))

    @classmethod
    def from_arrays(
        cls, y: Any, X: Any, Z: Any = None, *, offsets: Mapping[str, Any] | None = None, **options: Unpack[ModelOptions]
    ) -> "Model":
        """Columns are used as given, with no intercept added. Z=None is a constant precision."""
        model = cls.__new__(cls)
        model.dataset = dataset_from_arrays(y, (X, Z), {} if offsets is None else offsets, Specification.of(options))
        return model

    @property
    def family(self) -> str:
        return self.dataset.schema.family.name

    @property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """The coefficients' names, by submodel."""
        return dict(self.dataset.schema.terms)

    def __repr__(self) -> str:
        return f"<betajax.Model {self.dataset.schema}>"

    def fit(
        self,
        *,
        starts: Any = "auto",
        optimizer: str = "auto",
        cov: str | None = None,
        cluster: Any = None,
        bias: str | None = None,
        rank: str = "mass",
        seed: int = 0,
        device: str = "auto",
        l1_budget: float | Mapping[str, float] | None = None,
        exempt: str | Sequence[str] = (),
        constraints: str | Sequence[str] = (),
    ) -> Fit:
        """Maximum likelihood from several starts. Raises `FitError` unless a strict maximum is verified.

        starts: "auto", how many to use, or your own: one set of coefficients shaped like `fit.coef`, or a list.
        optimizer: "auto", "newton" or "lbfgs", or "lbfgsb" for constraints that are simple bounds.
        cov: standard errors from the "observed" information (the default) or the "expected" (the default with `bias`),
            or from a "sandwich" of the first or a "sandwich-expected" of the second.
        cluster: a column's name or one label per row, for a sandwich over those clusters.
        bias: "correct" or "reduce" the estimate's small-sample bias.
        rank: of several maxima, take the one with the most "mass" or the highest "loglik".
        device: "cpu", "gpu", or "auto", which takes the GPUs, if there are any, from 100,000 rows.
        l1_budget: by submodel, a limit on the sum of absolute standardised coefficients. A number is the mean's.
        exempt: terms that are outside the budget, as the intercepts are.
        constraints: linear ones on named coefficients, such as "a + b = 1" or "precision.z >= 0".
        """
        if bias is not None:
            require_choice("bias", bias, ("correct", "reduce"))
            _require_bias_formula(self.dataset)
        cov = ("expected" if bias else "observed") if cov is None else cov
        require_choice("cov", cov, _COVARIANCES)
        information, dataset = _COVARIANCES[cov], self.dataset
        require_fit_options(
            dataset.schema.family, "auto" if optimizer == "lbfgsb" else optimizer, information, rank, seed
        )
        search = Search(self._starts(starts), optimizer, rank, information, seed, self._device(device))
        sandwich = cov != information or cluster is not None
        if sandwich:
            dataset.require_no_effects("A sandwich")
        if (l1_budget is not None and (bias or sandwich)) or (bias and len(constraints)):
            raise DataError(
                "An L1 budget goes with neither `bias` nor a sandwich, and constraints do not go with `bias`."
            )
        with blas_threads_for(0 if dataset.schema.effects else len(dataset.basis)):
            fit = self._maximum(search, l1_budget, exempt, constraints)
            if not (bias or sandwich):
                return fit
            from betajax.inference import robust

            fit = fit if bias is None else robust.with_less_bias(fit, bias)
            return robust.with_sandwich(fit, cluster) if sandwich else fit

    def _maximum(self, search: Search, l1_budget: Any, exempt: Any, constraints: Any) -> Fit:
        dataset, (starts, optimizer, rank, cov, seed, device) = self.dataset, search
        has_constraints = len(constraints) > 0 or optimizer == "lbfgsb"
        if (has_constraints or l1_budget is not None or dataset.schema.effects) and device == "gpu":
            raise DataError(
                "Fits with constraints, an L1 budget or random effects run on the CPU. Use device 'auto' or 'cpu'."
            )
        if l1_budget is not None:
            if has_constraints or optimizer != "auto":
                raise DataError(
                    "An L1 budget has a solver of its own, so it goes with neither constraints nor an optimizer."
                )
            from betajax.selection.run import fit_within_budget

            return fit_within_budget(dataset, exempt, l1_budget, starts, seed)
        if len(exempt):
            raise DataError("`exempt` names terms outside an L1 budget, but no budget was given.")
        if has_constraints:
            from betajax.constrained.run import fit_constrained

            return fit_constrained(dataset, constraints, starts, optimizer, rank, cov, seed)
        if dataset.schema.effects:
            from betajax.mixed.run import fit_with_effects

            return fit_with_effects(search, dataset)
        return fit_by_likelihood(search, dataset)

    def select(
        self,
        *,
        folds: Any = 5,
        groups: Any = None,
        budgets: Any = 30,
        rule: str = "one-se",
        adaptive: bool = True,
        refit: bool = True,
        exempt: str | Sequence[str] = (),
        seed: int = 0,
    ) -> "Selected":
        """Choose terms by cross-validating a path of L1 budgets for each submodel.

        folds: how many, or your own: a column's name or one label per row.
        groups: a column's name or one label per row. Rows with the same label stay in one fold.
        budgets: how many to try for the mean, or their values; or a dict of either by submodel.
        rule: "best", or "one-se" for the fewest terms within one standard error of the best.
        adaptive: weight each term in the budget by the reciprocal of a pilot estimate from the same training rows.
        refit: score and return each budget's terms as fitted without the budget.
        """
        from betajax.selection.run import select

        return select(self.dataset, exempt, folds, groups, budgets, rule, adaptive, refit, seed)

    def sample(
        self,
        *,
        prior: Any = None,
        chains: int = 32,
        draws: int | None = None,
        proposal: str = "auto",
        seed: int = 0,
        device: str = "auto",
        progress: bool | None = None,
    ) -> "Posterior":
        """Draw from the posterior by Metropolis-within-Gibbs, with many chains at once.

        prior: one prior, or a dict by submodel whose values are priors or dicts by term. The default is weak.
        draws: per chain. By default, it samples until R-hat and ESS are good, up to 512,000 draws in all.
        proposal: "auto", "random-walk" or "independence".
        """
        from betajax.bayes import run as bayes

        require_whole("number of chains", chains, least=1)
        if self.dataset.schema.effects and device == "gpu":
            raise DataError("The sampler for random effects runs on the CPU. Use device 'auto' or 'cpu'.")
        return bayes.sample(
            self.dataset, prior, chains, draws, proposal, seed, local_devices(self._device(device, chains)), progress
        )

    def approximate(
        self, method: str = "variational", *, prior: Any = None, draws: int = 4000, seed: int = 0, device: str = "auto"
    ) -> "Posterior":
        """A Gaussian approximation of the posterior: "variational" (full-rank), "mean-field" or "laplace"."""
        from betajax.bayes import run as bayes

        return bayes.approximate(self.dataset, method, prior, draws, seed, local_devices(self._device(device)))

    def _device(self, device: str, copies: int = 1) -> str:
        small = device == "auto" and copies * self.dataset.schema.counts.used < _ROWS_FOR_A_GPU
        require_choice("device", device, DEVICES)
        return "cpu" if small else device

    def _starts(self, starts: Any) -> int | np.ndarray | None:
        parameters = len(self.dataset.basis)
        if not isinstance(starts, Mapping | pd.Series | np.ndarray | list | tuple):
            return count_starts(starts, parameters)
        single = isinstance(starts, Mapping | pd.Series) or not len(starts) or np.isscalar(starts[0])
        count_starts(1 if single else len(starts), parameters)
        return np.array([self._whitened(start) for start in ([starts] if single else starts)])

    def _whitened(self, coef: Any) -> np.ndarray:
        return np.linalg.solve(self.dataset.basis, as_coefficients(self.dataset.schema, coef))

    def _evaluate(self, coef: Any, observed: bool) -> list[np.ndarray]:
        self.dataset.require_no_effects("A closed-form derivative")
        per_weight = evaluator(self.dataset.schema.family, self.dataset.packed)(self._whitened(coef), float(observed))
        found = per_weight.scaled(self.dataset.total_weight)
        if not np.isfinite(found.value):
            raise DataError("These coefficients put some rows outside the range of the links.")
        return [np.asarray(part) for part in found]

    def loglik(self, coef: Any, sd: Any = None) -> float:
        """The log-likelihood, in the user's units, at coefficients shaped like `fit.coef` or `fit.params`.

        With random effects it is the marginal one, and `sd` holds their standard deviations.
        """
        if self.dataset.schema.effects:
            from betajax.mixed.run import marginal_loglik

            return marginal_loglik(self.dataset, self._whitened(coef), sd)
        if sd is not None:
            raise DataError("`sd` is for random effects, and this model has none.")
        return float(self._evaluate(coef, observed=True)[0]) + self.dataset.log_jacobian

    def gradient(self, coef: Any) -> np.ndarray:
        return np.linalg.solve(self.dataset.basis.T, self._evaluate(coef, observed=True)[1])

    def information(self, coef: Any, kind: str = "observed") -> np.ndarray:
        """Minus the Hessian ("observed"), or its expectation ("expected")."""
        require_choice("information", kind, ("observed", "expected"))
        inverse = np.linalg.inv(self.dataset.basis)
        return inverse.T @ self._evaluate(coef, kind == "observed")[2] @ inverse


def check_gradients(model: Model, coef: Any = None) -> GradientCheck:
    """Compare the closed-form derivatives with autodiff of the textbook density, at `coef` or a starting point."""
    dataset = model.dataset
    dataset.require_no_effects("The gradient check")
    if coef is not None:
        return compare_derivatives(dataset, model._whitened(coef))
    family, packed = dataset.schema.family, dataset.packed
    starts = starts_from(family, packed.on_host(), plan_for(family, packed, 1, seed=0))
    try:
        return compare_derivatives(dataset, np.asarray(starts.points)[0])
    except DataError:  # least squares can leave a link's range; the anchor does not
        return compare_derivatives(dataset, np.asarray(starts.anchor))


def load(path: PathLike) -> "Fit | Posterior":
    """Open a model written by `save`. No code in the file is run."""
    from betajax.bayes.posterior import Posterior

    readers: Any = {"fit": Fit.from_stored, "posterior": Posterior.from_stored}
    return storage.load(path, readers)
