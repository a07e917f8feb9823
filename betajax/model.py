"""`Model`: the front that joins data, an estimator and a result.

Every estimator but plain maximum likelihood is imported on use, since start-up time counts.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from betajax.bayes.priors import AnyPrior
from betajax.core.likelihood import Evaluation
from betajax.data.dataset import Dataset
from betajax.data.inputs import dataset_from_arrays, dataset_from_formula
from betajax.data.options import (
    Approximation,
    Device,
    FamilyName,
    Information,
    LinkName,
    PrecisionLinkName,
    Ranking,
    Specification,
)
from betajax.data.sources import TableLike
from betajax.errors import DataError
from betajax.fitting.fitted import Fitted
from betajax.fitting.objective import evaluator
from betajax.fitting.options import COVARIANCES, Coefficients, Search, checked_search, whitened_coefficients
from betajax.fitting.run import fit_by_likelihood
from betajax.io.files import PathLike
from betajax.io.options import DecimalMark
from betajax.messages.progress import progress_bar
from betajax.messages.wording import require_choice
from betajax.results.analysis import RowLabels
from betajax.results.bootstrap import Bootstrap
from betajax.results.fit import Fit
from betajax.runtime.threads import blas_threads_for

if TYPE_CHECKING:
    from betajax.bayes.posterior import Posterior
    from betajax.fitting.gradient_check import GradientCheck
    from betajax.selection.result import Selected

# One prior, or a dict by submodel of priors or of dicts by term.
PriorChoice = AnyPrior | Mapping[str, AnyPrior | Mapping[str, AnyPrior | None] | None] | None


class Model:
    """A regression of a bounded response, with a submodel for its mean and another for its precision or scale.

    Args:
        formula: "y ~ mean terms | precision terms". Without the second part, the precision is constant. Either part
            may have random intercepts, such as (1 | listener).
        table: A pandas, polars or Arrow table, a dict of columns, or a file's path. The model keeps a snapshot.
        family: The default is "beta", or "extended-beta" if the response touches a bound.
        link: The mean's. The default is "logit", or "identity" for the gaussian family.
        precision_link: The precision's or scale's.
        bounds: The ends of the response's scale, if they are not 0 and 1.
        weights: A column's name, or one value per row. They multiply the rows' log-likelihoods.
        approximation: "stirling" drops the remainder of Stirling's formula from the beta density.
        nodes: Take extended-beta's integral on this many Gauss–Laguerre nodes, as betareg does with 20.
        squeeze: Replace y by (y (n - 1) + ½) / n, which moves it off the bounds.
        submodels: Terms for inflated-beta's "zero" and "one", or for extended-beta's "exceedance".
        row_effects: The submodels, of the first two, whose predictor has normal noise in every row.
        encoding: For a file, as for `read_table`.
        decimal: For a file, as for `read_table`.
        sheet: For a file, as for `read_table`.
        header_row: For a file, as for `read_table`.
        skip_rows: For a file, as for `read_table`.

    Example:
        fit = bj.Model("mos ~ snr + codec | snr", "ratings.csv", bounds=(1, 5)).fit()
    """

    _dataset: Dataset

    def __init__(
        self,
        formula: str,
        table: TableLike,
        *,
        family: FamilyName | None = None,
        link: LinkName | None = None,
        precision_link: PrecisionLinkName = "log",
        bounds: tuple[float, float] | None = None,
        weights: str | ArrayLike | None = None,
        approximation: Approximation | None = None,
        nodes: int | None = None,
        squeeze: bool = False,
        submodels: Mapping[str, str] | None = None,
        row_effects: str | Sequence[str] = (),
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        sheet: str | None = None,
        header_row: int | None = None,
        skip_rows: int | Sequence[int] = (),
    ) -> None:
        self._dataset = dataset_from_formula(formula, table, Specification.among(locals()))

    @classmethod
    def from_arrays(
        cls,
        y: ArrayLike,
        X: ArrayLike,
        Z: ArrayLike | None = None,
        *,
        offsets: Mapping[str, ArrayLike] | None = None,
        family: FamilyName | None = None,
        link: LinkName | None = None,
        precision_link: PrecisionLinkName = "log",
        bounds: tuple[float, float] | None = None,
        weights: ArrayLike | None = None,
        approximation: Approximation | None = None,
        nodes: int | None = None,
        squeeze: bool = False,
        submodels: Mapping[str, ArrayLike] | None = None,
        row_effects: str | Sequence[str] = (),
    ) -> "Model":
        """A model whose columns are used as given, with no intercept added.

        Args:
            y: One response per row.
            X: The mean's design, as (rows, terms).
            Z: The precision's design, or None for a constant.
            offsets: By submodel, a value per row that is added to its predictor.
            family: As for `Model`.
            link: As for `Model`.
            precision_link: As for `Model`.
            bounds: As for `Model`.
            weights: One value per row.
            approximation: As for `Model`.
            nodes: As for `Model`.
            squeeze: As for `Model`.
            submodels: Designs for the submodels after the second, by name.
            row_effects: As for `Model`.

        Example:
            fit = bj.Model.from_arrays(y, np.column_stack([np.ones(len(y)), x])).fit()
        """
        given = Specification.among(locals())
        model = cls.__new__(cls)
        model._dataset = dataset_from_arrays(y, (X, Z), {} if offsets is None else offsets, given)
        return model

    def __repr__(self) -> str:
        return f"<betajax.Model {self._dataset.schema}>"

    @property
    def family(self) -> str:
        """The family's name."""
        return self._dataset.schema.family.name

    @property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """The names of the coefficients that `fit` estimates, by submodel."""
        return dict(self._dataset.schema.terms)

    def fit(
        self,
        *,
        starts: Literal["auto"] | int | Coefficients | Sequence[Coefficients] = "auto",
        optimizer: Literal["auto", "newton", "lbfgs", "lbfgsb"] = "auto",
        cov: Literal["observed", "expected", "sandwich", "sandwich-expected"] | None = None,
        cluster: RowLabels | None = None,
        bias: Literal["correct", "reduce"] | None = None,
        rank: Ranking = "mass",
        seed: int = 0,
        device: Device = "auto",
        l1_budget: float | Mapping[str, float] | None = None,
        exempt: str | Sequence[str] = (),
        constraints: str | Sequence[str] = (),
    ) -> Fit:
        """Maximum likelihood from several starts. Raises `FitError` unless a strict maximum is verified.

        Args:
            starts: How many to use, or your own: one set of coefficients shaped like `fit.coef`, or a list of such.
            optimizer: "auto" is Newton's method. "lbfgsb" takes constraints that are simple bounds.
            cov: Standard errors from the observed information (the default), the expected (the default with `bias`),
                or a sandwich of either.
            cluster: A column's name or one label per row, for a sandwich over those clusters.
            bias: Correct or reduce the estimate's small-sample bias.
            rank: Of several maxima, take the one with the most mass, or the one with the highest log-likelihood.
            seed: For any extra starts, and for the sample on which many rows are searched.
            device: "auto" takes a GPU, if there is one, for work that is large enough to repay it.
            l1_budget: By submodel, a limit on the sum of absolute standardised coefficients. A number is the mean's.
            exempt: Terms that are outside the budget, as the intercepts are.
            constraints: Linear ones on named coefficients, such as "a + b = 1" or "precision.z >= 0".

        Example:
            model.fit(cluster="listener").table()
        """
        cov = cov or ("expected" if bias else "observed")
        require_choice("cov", cov, COVARIANCES)
        sandwich = cov != COVARIANCES[cov] or cluster is not None
        if (l1_budget is not None and (bias or sandwich)) or (bias and len(constraints)):
            raise DataError(
                "An L1 budget goes with neither `bias` nor a sandwich, and constraints do not go with `bias`."
            )
        if len(exempt) and l1_budget is None:
            raise DataError("`exempt` names terms outside an L1 budget, but no budget was given.")
        dataset = self._dataset_for(optimizer, device, l1_budget, constraints)
        if sandwich:
            dataset.require_no_effects("A sandwich")
        if bias is not None:
            from betajax.fitting.bias import require_bias_formula, with_less_bias

            require_choice("bias", bias, ("correct", "reduce"))
            require_bias_formula(dataset)
        search = checked_search(dataset, starts, optimizer, rank, COVARIANCES[cov], seed, device)

        with blas_threads_for(0 if dataset.schema.effects else sum(dataset.schema.sizes)):
            if l1_budget is not None:
                return _within_budget(dataset, search, l1_budget, exempt, constraints)
            fitted = _maximum(dataset, search, constraints)
            if bias is not None:
                fitted = with_less_bias(fitted, bias)
            if sandwich:
                from betajax.inference.sandwich import with_sandwich

                fitted = with_sandwich(fitted, cluster)
        return Fit(fitted, _bootstrap)

    def _dataset_for(self, optimizer: str, device: str, l1_budget: Any, constraints: str | Sequence[str]) -> Dataset:
        """Only plain Newton fits on the CPU take indexed designs. A budget or constraint can identify any column."""
        dataset = self._dataset
        is_restricted = l1_budget is not None or len(constraints) > 0 or optimizer == "lbfgsb"
        if device == "gpu" and (is_restricted or dataset.schema.effects):
            raise DataError(
                "Fits with constraints, an L1 budget or random effects run on the CPU. Use device 'auto' or 'cpu'."
            )
        left_out = (name for encoder in dataset.schema.encoders for name in encoder.aliases)
        if l1_budget is not None or any(name in str(constraints) for name in left_out):
            return dataset.in_full()
        needs_dense = is_restricted or dataset.schema.effects or optimizer == "lbfgs" or device == "gpu"
        return dataset.dense() if needs_dense else dataset

    def select(
        self,
        *,
        folds: int | RowLabels = 5,
        groups: RowLabels | None = None,
        budgets: int | Sequence[float] | Mapping[str, int | Sequence[float]] = 30,
        rule: Literal["one-se", "best"] = "one-se",
        adaptive: bool = True,
        refit: bool = True,
        exempt: str | Sequence[str] = (),
        seed: int = 0,
    ) -> "Selected":
        """Choose terms by cross-validating a path of L1 budgets for each submodel.

        Args:
            folds: How many, or your own: a column's name or one label per row.
            groups: A column's name or one label per row. Rows with the same label stay in one fold.
            budgets: How many to try for the mean, or their values; or a dict of either by submodel.
            rule: "one-se" takes the fewest terms within one standard error of the best score.
            adaptive: Weight each term in the budget by the reciprocal of a pilot estimate from the same training rows.
            refit: Score and return each budget's terms as fitted without the budget.
            exempt: Terms that are outside the budget, as the intercepts are.
            seed: For the folds.

        Example:
            model.select(groups="listener").terms
        """
        from betajax.selection.run import select

        return select(self._dataset.in_full(), exempt, folds, groups, budgets, rule, adaptive, refit, seed)

    def sample(
        self,
        *,
        prior: PriorChoice = None,
        chains: int = 32,
        draws: int | None = None,
        proposal: Literal["auto", "random-walk", "independence"] = "auto",
        seed: int = 0,
        device: Device = "auto",
        progress: bool | None = None,
    ) -> "Posterior":
        """Draw from the posterior by Metropolis-within-Gibbs, with many chains at once.

        Args:
            prior: One prior, or a dict by submodel whose values are priors or dicts by term. The default is weak.
            chains: How many.
            draws: Per chain. By default, it samples until R-hat and ESS are good, up to 512,000 draws in all.
            proposal: "auto" mixes both kinds of move.
            seed: The same seed gives the same draws.
            device: As for `fit`.
            progress: Whether to show a progress bar. By default, a long run in a terminal or notebook shows one.

        Example:
            model.sample(prior={"mean": bj.Horseshoe()}).summary()
        """
        from betajax.bayes.run import sample

        return sample(self._dataset.in_full(), prior, chains, draws, proposal, seed, device, progress)

    def approximate(
        self,
        method: Literal["variational", "mean-field", "laplace"] = "variational",
        *,
        prior: PriorChoice = None,
        draws: int = 4000,
        seed: int = 0,
        device: Device = "auto",
    ) -> "Posterior":
        """A Gaussian approximation of the posterior.

        Args:
            method: Full-rank or mean-field variational Bayes, or Laplace's approximation at the mode.
            prior: As for `sample`, but only normal priors.
            draws: How many to take from the approximation.
            seed: The same seed gives the same draws.
            device: As for `fit`.

        Example:
            model.approximate("laplace").table()
        """
        from betajax.bayes.run import approximate

        return approximate(self._dataset.in_full(), method, prior, draws, seed, device)

    def _evaluate(self, dataset: Dataset, coef: Coefficients, observed: float) -> Evaluation:
        """The derivatives are in the whitened coefficients."""
        dataset.require_no_effects("A closed-form derivative")
        found = evaluator(dataset.schema.family, dataset.packed)(whitened_coefficients(dataset, coef), observed)
        if not np.isfinite(found.value):
            raise DataError("These coefficients put some rows outside the range of the links.")
        return found.scaled(dataset.total_weight)

    def loglik(self, coef: Coefficients, sd: ArrayLike | None = None) -> float:
        """The log-likelihood, in the response's own units. With random effects, it is the marginal one.

        Args:
            coef: Coefficients shaped like `fit.coef` or `fit.params`.
            sd: Each random effect's standard deviation, with row effects first.

        Example:
            model.loglik(fit.coef)
        """
        if self._dataset.schema.effects:
            from betajax.mixed.run import marginal_loglik

            dataset = self._dataset.dense()
            return marginal_loglik(dataset, whitened_coefficients(dataset, coef), sd)
        if sd is not None:
            raise DataError("`sd` is for random effects, and this model has none.")
        return float(self._evaluate(self._dataset, coef, 1.0).value) + self._dataset.log_jacobian

    def gradient(self, coef: Coefficients) -> np.ndarray:
        """The log-likelihood's gradient, in the order of `fit.params`.

        Args:
            coef: As for `loglik`.

        Example:
            abs(model.gradient(fit.coef)).max()
        """
        dataset = self._dataset.dense()
        return np.linalg.solve(dataset.basis.T, self._evaluate(dataset, coef, 1.0).gradient)

    def information(self, coef: Coefficients, kind: Information = "observed") -> np.ndarray:
        """The information matrix, in the order of `fit.params`.

        Args:
            coef: As for `loglik`.
            kind: Minus the Hessian, or its expectation.

        Example:
            np.linalg.inv(model.information(fit.coef))
        """
        require_choice("information", kind, ("observed", "expected"))
        dataset = self._dataset.dense()
        inverse = np.linalg.inv(dataset.basis)
        return inverse.T @ self._evaluate(dataset, coef, float(kind == "observed")).curvature @ inverse


def _maximum(dataset: Dataset, search: Search, constraints: str | Sequence[str]) -> Fitted:
    if len(constraints) or search.optimizer == "lbfgsb":
        from betajax.constrained.run import fit_constrained

        with progress_bar("Fitting", None, None):
            return fit_constrained(search, dataset, constraints)
    if dataset.schema.effects:
        from betajax.mixed.run import fit_with_effects

        return fit_with_effects(search, dataset)
    with progress_bar("Fitting", None, None):
        return fit_by_likelihood(search, dataset)


def _within_budget(dataset: Dataset, search: Search, budget: Any, exempt: Any, constraints: Any) -> Fit:
    from betajax.selection.run import fit_within_budget

    if len(constraints) or search.optimizer != "auto":
        raise DataError("An L1 budget has a solver of its own, so it goes with neither constraints nor an optimizer.")
    return fit_within_budget(dataset, exempt, budget, search.starts, search.seed)


def _bootstrap(*arguments: Any) -> Bootstrap:
    from betajax.batch.bootstrap import bootstrap

    return bootstrap(*arguments)


def check_gradients(model: Model, coef: Coefficients | None = None) -> "GradientCheck":
    """Compare the closed-form derivatives with autodiff of the textbook density. The result is true if they agree.

    Args:
        model: A model without random effects.
        coef: Where to compare them. The default is a starting point.

    Example:
        assert bj.check_gradients(model)
    """
    from betajax.fitting.gradient_check import compare_at_a_start, compare_derivatives

    dataset = model._dataset.dense()
    dataset.require_no_effects("The gradient check")
    if coef is None:
        return compare_at_a_start(dataset)
    return compare_derivatives(dataset, whitened_coefficients(dataset, coef))


def load(path: PathLike) -> "Fit | Posterior":
    """Open a model that `save` wrote. No code in the file is run.

    Args:
        path: The JSON file.

    Example:
        bj.load("model.json").predict(new)
    """
    from betajax.results import fit_storage, storage

    def read_fit(schema: Any, content: Any) -> Fit:
        return Fit(fit_storage.from_stored(schema, content))

    def read_posterior(schema: Any, content: Any) -> "Posterior":
        from betajax.bayes.posterior import posterior_from_stored

        return posterior_from_stored(schema, content)

    readers: Any = {"fit": read_fit, "posterior": read_posterior}
    return storage.load(path, readers)
