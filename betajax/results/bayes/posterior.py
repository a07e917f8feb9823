"""A posterior, from the sampler or from an approximation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.likelihood import split
from betajax.data.dataset import Dataset
from betajax.data.schema import NewRows, Schema
from betajax.errors import DataError
from betajax.files import PathLike, import_extra
from betajax.results import prediction, storage
from betajax.results.bayes import plots, predictive
from betajax.results.bayes.diagnostics import GOOD_PARETO_K, GOOD_RHAT, Mixing, array_stats
from betajax.results.bayes.loo import Loo, leave_one_out
from betajax.results.fit import missing_training
from betajax.results.inference import require_level
from betajax.results.labels import as_dicts, by_submodel, full_index
from betajax.results.summary import Section, Summary, model_facts, number, submodel_title
from betajax.wording import require_choice

_ENOUGH_ESS = 400
_DRAWS_FOR_ROWS = 4000
_REPLICATES = 100
_MOST_PANELS = 24
_FORMATS = {
    "r_hat": "{:.3f}".format,
    "ess_bulk": "{:,.0f}".format,
    "ess_tail": "{:,.0f}".format,
    "mcse": "{:.1e}".format,
}


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """`params` is (chains, draws, parameters), with all submodels joined. An approximation has one chain."""

    schema: Schema
    params: np.ndarray
    method: str
    prior: str
    acceptance: Mapping[str, float] = field(default_factory=dict)  # by move
    pareto_k: float | None = None  # an approximation's check of its own accuracy
    notes: tuple[str, ...] = ()
    dataset: Dataset | None = None

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """By submodel, (chains, draws, terms), with the terms of `terms`."""
        return dict(zip(self.schema.terms, split(self.params, self.schema.sizes), strict=True))

    @property
    def terms(self) -> dict[str, tuple[str, ...]]:
        return dict(self.schema.terms)

    @property
    def coef(self) -> dict[str, pd.Series]:
        """Posterior means."""
        return by_submodel(self.schema, self.params.mean(axis=(0, 1)))

    @property
    def sd(self) -> dict[str, pd.Series]:
        return by_submodel(self.schema, self.params.std(axis=(0, 1), ddof=1))

    @cached_property
    def mixing(self) -> Mixing:
        return Mixing.of(self.params)

    @property
    def converged(self) -> bool:
        """R-hat is under 1.01 and each ESS at least 400; or, for an approximation, Pareto k is under 0.7."""
        return self.mixing.is_good(_ENOUGH_ESS) if self.pareto_k is None else self.pareto_k < GOOD_PARETO_K

    def _verdict(self) -> str:
        if self.converged:
            return ""
        if self.pareto_k is not None:
            return f"UNRELIABLE: Pareto k is {self.pareto_k:.2f}, above {GOOD_PARETO_K}. Use sample() instead."
        return (
            f"NOT CONVERGED: R-hat is up to {self.mixing.r_hat.max():.3f} (good below {GOOD_RHAT}) and the ESS down to "
            f"{self.mixing.least_ess:,.0f} (good from {_ENOUGH_ESS}). Take more draws, or use stronger priors."
        )

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Means, central intervals and, for the sampler, its diagnostics, by (submodel, term)."""
        require_level(level)
        lower, upper = np.quantile(self.params, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
        columns = {"mean": self.params.mean(axis=(0, 1)), "sd": self.params.std(axis=(0, 1), ddof=1)}
        columns |= {"lower": lower, "upper": upper}
        if self.pareto_k is None:
            with np.errstate(all="ignore"):
                columns |= {"mcse": array_stats().mcse(self.params, chain_axis=0, draw_axis=1), **self.mixing._asdict()}
        return pd.DataFrame(columns, full_index(self.schema))

    def summary(self, level: float = 0.95) -> Summary:
        chains, count, _ = self.params.shape
        facts = model_facts(self.schema) | {"Prior": self.prior}
        if self.pareto_k is None:
            facts["Draws"] = f"{chains} chains of {count:,}"
            facts["Accepted"] = "; ".join(f"{move} {rate:.0%}" for move, rate in self.acceptance.items())
        else:
            facts["Pareto k"] = f"{self.pareto_k:.2f} (good below {GOOD_PARETO_K})"
        table = self.table(level)
        header = ["", *({"lower": f"{100 * level:g}% low", "upper": "high"}.get(key, key) for key in table)]
        cells = iter(zip(*(map(_FORMATS.get(key, number), table[key]) for key in table), strict=True))
        sections = [
            Section(submodel_title(self.schema, submodel), header, [[name, *next(cells)] for name in names])
            for submodel, names in self.schema.terms.items()
        ]
        title = f"{self.schema.family.name.capitalize()} regression by {self.method}"
        return Summary.of(f"{self._verdict()}\n{title}".strip(), facts, sections, self.notes)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """The summary as plain Python values, as `betajax sample --json` prints it."""
        table = self.table(level).rename(columns={"mean": "coef"})
        return {
            "converged": self.converged,
            "family": self.schema.family.name,
            "formula": self.schema.formula,
            "rows": self.schema.counts._asdict(),
            "method": self.method,
            **{key: as_dicts(self.schema, table[key].to_numpy()) for key in table},
            "acceptance": dict(self.acceptance),
            "pareto_k": self.pareto_k,
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        return f"<{'' if self.converged else 'NOT CONVERGED '}betajax.Posterior {self.schema}, by {self.method}>"

    def _training(self, purpose: str) -> Dataset:
        if self.dataset is None:
            raise missing_training(purpose)
        return self.dataset

    def _rows(self, new: Any, needed: int, offsets: Mapping[str, Any] | None) -> NewRows:
        return (
            self._training("Predicting without new rows").as_new_rows()
            if new is None
            else self.schema.read(new, needed, offsets)
        )

    def predict(
        self,
        new: Any = None,
        what: str = "mean",
        *,
        q: Any = None,
        offsets: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> np.ndarray:
        """As `Fit.predict`, but for the posterior predictive distribution, from up to 4,000 draws."""
        needed = prediction.predictors_needed(self.schema.family, "quantile" if what == "median" else what)
        probabilities, rows = prediction.probabilities(what, q), self._rows(new, needed, offsets)
        values = predictive.predict(
            self.schema, rows, predictive.thinned(self.params, _DRAWS_FOR_ROWS), what, probabilities, seed
        )
        return prediction.checked_in_place(self.schema, values, rows.complete, what)

    def predict_interval(
        self, new: Any = None, level: float = 0.95, *, offsets: Mapping[str, Any] | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """The central interval that holds a new response with that probability."""
        require_level(level)
        edges = self.predict(new, "quantile", q=[(1 - level) / 2, (1 + level) / 2], offsets=offsets, seed=seed)
        return pd.DataFrame(edges, columns=["lower", "upper"])

    def loo(self) -> Loo:
        """PSIS leave-one-out cross-validation, from up to 4,000 draws."""
        dataset = self._training("Leave-one-out")
        if self.pareto_k is not None and not self.converged:
            raise DataError(
                f"Leave-one-out needs draws from the posterior, but this approximation is {self._verdict()}"
            )
        return leave_one_out(
            dataset, np.linalg.solve(dataset.basis, predictive.thinned(self.params, _DRAWS_FOR_ROWS).T).T
        )

    def _panels(self, terms: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
        names = [".".join(pair) for pair in full_index(self.schema)]
        chosen = names[:_MOST_PANELS] if not terms else [terms] if isinstance(terms, str) else list(terms)
        for name in chosen:
            require_choice("coefficient", name, names)
        return self.params[..., [names.index(name) for name in chosen]], chosen

    def plot_trace(self, terms: Sequence[str] | None = None) -> Any:
        """`terms` are named as "mean.x". The default is the first 24."""
        return plots.traces(*self._panels(terms))

    def plot_histogram(self, terms: Sequence[str] | None = None) -> Any:
        return plots.histograms(*self._panels(terms))

    def plot_predictive(self, seed: int = 0) -> Any:
        """The response's histogram against those of 100 data sets simulated from the posterior."""
        dataset, generator = self._training("A predictive check"), np.random.default_rng(seed)
        params = predictive.thinned(self.params, _REPLICATES)
        replicated = predictive.over_draws(
            self.schema,
            dataset.as_new_rows(),
            params,
            lambda at: predictive.simulated(self.schema, at, len(params), generator),
        )
        return plots.predictive_check(self.schema.bounds.from_unit(dataset.response), replicated, self.schema.response)

    def to_arviz(self) -> Any:
        """An xarray DataTree for ArviZ 1, with a variable per submodel."""
        arviz = import_extra("arviz_base", "arviz", "Exporting to ArviZ")
        dims = {submodel: [f"{submodel}_term"] for submodel in self.schema.terms}
        coords = {f"{submodel}_term": list(names) for submodel, names in self.schema.terms.items()}
        return arviz.from_dict({"posterior": self.draws}, coords=coords, dims=dims)

    def save(self, path: PathLike) -> None:
        """Write every draw as JSON, atomically. The training rows are not included."""
        content = {
            name: getattr(self, name) for name in ("params", "method", "prior", "acceptance", "pareto_k", "notes")
        }
        storage.require_loadable(self.params.size)
        storage.save(path, "posterior", self.schema, content)

    @classmethod
    def from_stored(cls, schema: Schema, content: Mapping[str, Any]) -> "Posterior":
        chains, k = content["params"], content["pareto_k"]
        return cls(
            schema,
            storage.array(chains, len(chains), max(map(len, chains)), sum(schema.sizes)),
            str(content["method"]),
            str(content["prior"]),
            {str(move): float(rate) for move, rate in content["acceptance"].items()},
            None if k is None else float(k),
            tuple(map(str, content["notes"])),
        )
