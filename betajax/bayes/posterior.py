"""A posterior, from the sampler or from an approximation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from betajax.bayes import plots
from betajax.bayes.diagnostics import GOOD_PARETO_K, GOOD_RHAT, Mixing, monte_carlo_error
from betajax.bayes.loo import Loo, leave_one_out
from betajax.bayes.predictive import RandomDraws, Sampled, States, thinned
from betajax.data.dataset import Dataset
from betajax.data.schema import NewRows, Schema
from betajax.errors import DataError
from betajax.inference.distribution import Distribution
from betajax.inference.pvalues import require_level
from betajax.inference.quantities import compute
from betajax.io.files import PathLike, import_extra
from betajax.messages.wording import require_choice
from betajax.results import storage
from betajax.results.labels import as_dicts, as_records, by_submodel, full_index
from betajax.results.prediction import IntervalOf, NewData, Offsets, Predictive
from betajax.results.random_effects import effect_index, effect_tables, require_effects
from betajax.results.summary import Section, Summary, model_facts, number, submodel_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
class Posterior(Predictive):
    """What `Model.sample` and `Model.approximate` return.

    Attributes:
        params: The draws as (chains, draws, parameters), with all submodels joined. An approximation has one chain.
        method: How they were drawn, in words.
        prior: The prior, in words.
        acceptance: The sampler's acceptance rate, by move.
        pareto_k: An approximation's check of its own accuracy.
        notes: The remarks under the summary.
    """

    schema: Schema
    params: np.ndarray
    method: str
    prior: str
    acceptance: Mapping[str, float] = field(default_factory=dict)
    pareto_k: float | None = None
    notes: tuple[str, ...] = ()
    _training_rows: Dataset | None = None
    _random: RandomDraws | None = None

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """By submodel, (chains, draws, terms), with the terms of `terms`."""
        return self.schema.by_submodel(self.params)

    @property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """The coefficients' names, by submodel."""
        return dict(self.schema.terms)

    @property
    def coef(self) -> dict[str, pd.Series]:
        """The posterior means, by submodel and term."""
        return by_submodel(self.schema, self.params.mean(axis=(0, 1)))

    @property
    def sd(self) -> dict[str, pd.Series]:
        """The posterior standard deviations, by submodel and term."""
        return by_submodel(self.schema, self.params.std(axis=(0, 1), ddof=1))

    @cached_property
    def _mixing(self) -> Mixing:
        """Of the coefficients, then of any random effects' standard deviations."""
        return Mixing.of(self._monitored)

    @property
    def _monitored(self) -> np.ndarray:
        return self.params if self._random is None else np.concatenate([self.params, self._random.sd], axis=-1)

    @property
    def converged(self) -> bool:
        """R-hat is under 1.01 and each ESS at least 400; or, for an approximation, Pareto k is under 0.7."""
        return self._mixing.is_good(_ENOUGH_ESS) if self.pareto_k is None else self.pareto_k < GOOD_PARETO_K

    def _verdict(self) -> str:
        if self.converged:
            return ""
        if self.pareto_k is not None:
            return f"UNRELIABLE: Pareto k is {self.pareto_k:.2f}, above {GOOD_PARETO_K}. Use sample() instead."
        return (
            f"NOT CONVERGED: R-hat is up to {self._mixing.r_hat.max():.3f} (good below {GOOD_RHAT}) and the ESS "
            f"down to {self._mixing.least_ess:,.0f} (good from {_ENOUGH_ESS}). Take more draws, or use stronger priors."
        )

    def _table(self, level: float, part: slice, index: pd.Index) -> pd.DataFrame:
        require_level(level)
        draws = self._monitored[..., part]
        lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
        columns = {
            "mean": draws.mean(axis=(0, 1)),
            "sd": draws.std(axis=(0, 1), ddof=1),
            "lower": lower,
            "upper": upper,
        }
        if self.pareto_k is None:
            with np.errstate(all="ignore"):
                columns["mcse"] = monte_carlo_error(draws)
            columns |= {key: values[part] for key, values in self._mixing._asdict().items()}
        return pd.DataFrame(columns, index)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Means, central intervals and, for the sampler, its diagnostics, by (submodel, term).

        Args:
            level: The intervals' probability.

        Example:
            posterior.table(0.9).loc["mean"]
        """
        return self._table(level, slice(self.params.shape[-1]), full_index(self.schema))

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """The columns of `table` for each random effect's standard deviation, by (submodel, group).

        Args:
            level: The intervals' probability.

        Example:
            posterior.variance_components()["mean"]
        """
        require_effects(self._random)
        return self._table(level, slice(self.params.shape[-1], None), effect_index(self.schema))

    @property
    def effects(self) -> dict[str, dict[str, pd.DataFrame]]:
        """By submodel and group: each level's posterior mean and standard deviation. Row effects are not kept."""
        draws = require_effects(self._random).states.effects
        return effect_tables(
            self.schema, [None if levels is None else np.array([levels.mean(0), levels.std(0)]) for levels in draws]
        )

    def summary(self, level: float = 0.95) -> Summary:
        """The model, its coefficients and its diagnostics, as text that a notebook shows as tables.

        Args:
            level: The intervals' probability.

        Example:
            print(posterior.summary())
        """
        chains, count, _ = self.params.shape
        facts = model_facts(self.schema) | {"Prior": self.prior}
        if self.pareto_k is None:
            facts["Draws"] = f"{chains} chains of {count:,}"
            facts["Accepted"] = "; ".join(f"{move} {rate:.0%}" for move, rate in self.acceptance.items())
        else:
            facts["Pareto k"] = f"{self.pareto_k:.2f} (good below {GOOD_PARETO_K})"
        table = self.table(level)
        header = ["", *({"lower": f"{100 * level:g}% low", "upper": "high"}.get(key, key) for key in table)]
        if self._random:
            table = pd.concat([table, self.variance_components(level)])
        cells = iter(zip(*(map(_FORMATS.get(key, number), table[key]) for key in table), strict=True))
        sections = [
            Section(submodel_title(self.schema, submodel), header, [[name, *next(cells)] for name in names])
            for submodel, names in self.schema.terms.items()
        ]
        if self._random:
            rows = [[": ".join(pair), *next(cells)] for pair in effect_index(self.schema)]
            sections.append(Section("Random intercepts' standard deviations", header, rows))
        title = f"{self.schema.family.name.capitalize()} regression by {self.method}"
        return Summary.of(f"{self._verdict()}\n{title}".strip(), facts, sections, self.notes)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """The summary as plain Python values, as `betajax sample --json` prints it.

        Args:
            level: The intervals' probability.

        Example:
            json.dumps(posterior.to_dict())
        """
        table = self.table(level).rename(columns={"mean": "coef"})
        return {
            "converged": self.converged,
            "family": self.schema.family.name,
            "formula": self.schema.formula,
            "rows": self.schema.counts.as_dict(),
            "method": self.method,
            **{key: as_dicts(self.schema, table[key].to_numpy()) for key in table},
            "random": as_records(self.variance_components(level)) if self._random else [],
            "acceptance": dict(self.acceptance),
            "pareto_k": self.pareto_k,
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        return f"<{'' if self.converged else 'NOT CONVERGED '}betajax.Posterior {self.schema}, by {self.method}>"

    def _needed(self, what: str) -> int:
        return super()._needed("quantile" if what == "median" else what)

    def _distribution(
        self, new: NewData, needed: int, offsets: Offsets, seed: int = 0, most: int = _DRAWS_FOR_ROWS
    ) -> tuple[Sampled, NewRows]:
        """The posterior predictive distribution, from up to `most` draws."""
        rows = self._rows(new, needed, offsets)
        if self._random:
            states = self._random.states.thinned(most)
        else:
            states = States(thinned(self.params, most), np.empty(0), [])
        return Sampled.of(self.schema, rows, states, seed), rows

    def predict_interval(
        self,
        new: NewData = None,
        level: float = 0.95,
        *,
        of: IntervalOf = "response",
        offsets: Offsets = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Each row's `lower` and `upper` limits of a central interval, in the response's units.

        Args:
            new: As for `predict`.
            level: The intervals' probability.
            of: "response" gives the interval of a new response. Any other quantity of `predict` but a quantile gives
                its credible interval.
            offsets: As for `predict`.
            seed: For the simulated responses.

        Example:
            posterior.predict_interval({"snr": [3, 21]}, 0.9, of="mean")
        """
        sampled, rows = self._distribution(new, self._needed_for_interval(of, level), offsets, seed)
        tails = np.array([(1 - level) / 2, (1 + level) / 2])

        def ends_at(predictors: list[np.ndarray]) -> np.ndarray:
            values = compute(self.schema, Distribution(self.schema.family, predictors), of)
            return np.quantile(values.reshape(-1, len(sampled.states.params)), tails, axis=1).T

        with np.errstate(all="ignore"):
            if of == "response":
                ends = compute(self.schema, sampled, "quantile", tails)
            else:
                ends = np.concatenate([ends_at(predictors) for _, predictors in sampled.in_parts()])
        return self._interval_table(ends, rows, of)

    def loo(self) -> Loo:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling, from up to 4,000 draws.

        Example:
            posterior.loo().elpd
        """
        dataset = self._dataset("Leave-one-out")
        if self.pareto_k is not None and not self.converged:
            raise DataError(
                f"Leave-one-out needs draws from the posterior, but this approximation is {self._verdict()}"
            )
        if any(not effect.columns for effect in self.schema.effects):
            raise DataError(
                "Leaving a row out also frees its row effect, which reweighting cannot do. Use bj.evaluate."
            )
        return leave_one_out(dataset, self._distribution(None, len(self.schema.sizes), None)[0])

    def _panels(self, terms: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
        names = [".".join(pair) for pair in full_index(self.schema)]
        names += [f"sd.{submodel}.{group}" for submodel, group in effect_index(self.schema)]
        chosen = [terms] if isinstance(terms, str) else list(terms or names[:_MOST_PANELS])
        for name in chosen:
            require_choice("coefficient", name, names)
        return self._monitored[..., [names.index(name) for name in chosen]], chosen

    def plot_trace(self, terms: Sequence[str] | None = None) -> "Figure":
        """Plot the first few chains' draws in order.

        Args:
            terms: Names such as "mean.x". The default is the first 24.

        Example:
            posterior.plot_trace(["mean.snr"]).savefig("trace.png")
        """
        return plots.traces(*self._panels(terms))

    def plot_histogram(self, terms: Sequence[str] | None = None) -> "Figure":
        """Plot a histogram of each coefficient's draws.

        Args:
            terms: Names such as "mean.x". The default is the first 24.

        Example:
            posterior.plot_histogram().savefig("histogram.png")
        """
        return plots.histograms(*self._panels(terms))

    def plot_predictive(self, seed: int = 0) -> "Figure":
        """Plot the response's histogram against those of 100 data sets simulated from the posterior.

        Args:
            seed: For the simulation.

        Example:
            posterior.plot_predictive().savefig("predictive.png")
        """
        dataset = self._dataset("A predictive check")
        replicated = self.simulate(draws=_REPLICATES, seed=seed)[dataset.used]
        return plots.predictive_check(
            self.schema.bounds.from_unit(dataset.response), replicated, self.schema.response.name
        )

    def to_arviz(self) -> Any:
        """An xarray DataTree for ArviZ 1, with a variable per submodel.

        Example:
            arviz.summary(posterior.to_arviz())
        """
        arviz = import_extra("arviz_base", "arviz", "Exporting to ArviZ")
        dims = {submodel: [f"{submodel}_term"] for submodel in self.schema.terms}
        coords = {f"{submodel}_term": list(names) for submodel, names in self.schema.terms.items()}
        draws = self.draws
        if self._random:
            draws["random_sd"] = self._random.sd
            dims["random_sd"] = ["effect"]
            coords["effect"] = [": ".join(pair) for pair in effect_index(self.schema)]
        return arviz.from_dict({"posterior": draws}, coords=coords, dims=dims)

    def save(self, path: PathLike) -> None:
        """Write every draw as JSON, atomically. The training rows are not included. `bj.load` opens it.

        Args:
            path: The file to write or replace.

        Example:
            posterior.save("posterior.json")
        """
        content = {
            name: getattr(self, name) for name in ("params", "method", "prior", "acceptance", "pareto_k", "notes")
        }
        content["random"] = self._random and self._random._asdict()
        storage.require_loadable(self.params.size + sum(array.size for array in jax.tree.leaves(self._random)))
        storage.save(path, "posterior", self.schema, content)


def posterior_from_stored(schema: Schema, content: Mapping[str, Any]) -> Posterior:
    chains = content["params"]
    pareto_k = content["pareto_k"]
    return Posterior(
        schema,
        storage.array(chains, len(chains), max(map(len, chains)), sum(schema.sizes)),
        str(content["method"]),
        str(content["prior"]),
        {str(move): float(rate) for move, rate in content["acceptance"].items()},
        None if pareto_k is None else float(pareto_k),
        tuple(map(str, content["notes"])),
        _random=RandomDraws.from_stored(schema, content["random"], len(chains), len(chains[0]))
        if schema.effects
        else None,
    )
