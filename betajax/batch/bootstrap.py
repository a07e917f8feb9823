"""The nonparametric bootstrap, as one batch whose models differ in their weights."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betajax.batch.executors import LocalExecutor
from betajax.batch.kernel import Job, unflatten
from betajax.batch.problems import Designs, SharedRows
from betajax.batch.result import STATUS_WORDS
from betajax.batch.running import run_tasks
from betajax.batch.status import Verdict
from betajax.batch.tasks import Planner
from betajax.data.response import Bounds
from betajax.errors import DataError, FitError
from betajax.fitting.search import choose_method
from betajax.inference.robust import cluster_codes
from betajax.inference.tests import require_level
from betajax.messages.wording import require_choice, require_whole
from betajax.results.fit import Fit
from betajax.results.labels import full_index
from betajax.results.training import required

_MOST_FAILURES = 0.1


@dataclass(frozen=True)
class Resampled(SharedRows):
    """Each replicate's counts are drawn when it is read, so they never take more memory than a chunk."""

    responses: np.ndarray
    clusters: np.ndarray
    replicates: int
    seed: int

    @property
    def names(self) -> pd.Index:
        return pd.RangeIndex(self.replicates)

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        count = self.clusters.max() + 1
        drawn = (np.random.default_rng([self.seed, one]).integers(count, size=count) for one in range(start, stop))
        weights = np.array([np.bincount(one, minlength=count)[self.clusters] for one in drawn]) * self.weights
        return np.where(weights > 0, self.responses, np.nan), weights


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """`draws` has a row per replicate that had a maximum. A bound that a replicate lacks leaves NaN."""

    estimate: pd.Series
    draws: pd.DataFrame
    failed: int

    def table(self, level: float = 0.95, method: str = "bias-corrected") -> pd.DataFrame:
        """Standard errors, and Efron's "bias-corrected" or plain "percentile" intervals."""
        from scipy.special import ndtr, ndtri

        require_level(level)
        require_choice("method", method, ("bias-corrected", "percentile"))
        below = ((self.draws < self.estimate).sum() + 0.5) / (self.draws.count() + 1)
        shifts = 2 * ndtri(below.to_numpy()) * (method == "bias-corrected")
        shares = ndtr(shifts[:, None] + ndtri([(1 - level) / 2, (1 + level) / 2]))
        lower, upper = np.transpose(
            [np.nanquantile(*pair) for pair in zip(self.draws.to_numpy().T, shares, strict=True)]
        )
        columns = {"estimate": self.estimate, "stderr": self.draws.std(), "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"replicates": self.draws.count()})

    def __repr__(self) -> str:
        return f"Bootstrap of {len(self.draws):,} replicates; {self.failed:,} more had no maximum\n{self.table()}"


def bootstrap(fit: Fit, replicates: int, cluster: Any, seed: int, device: str, progress: bool | None) -> Bootstrap:
    require_whole("number of replicates", replicates, least=20)
    require_whole("seed", seed, least=0)
    dataset, family = required(fit.training, "The bootstrap").dataset, fit.schema.family
    dataset.require_no_effects("The bootstrap")
    if fit.method != "maximum likelihood":
        raise DataError(f"The bootstrap refits by plain maximum likelihood, but this fit is by {fit.method}.")
    if cluster is None and "cluster" in fit.cov:
        raise DataError("This fit's errors are clustered, so give the bootstrap the same `cluster`.")
    designs = Designs.from_matrices([one._replace(groups={}) for one in dataset.matrices()], np.ones(fit.nobs, bool))
    clusters = np.arange(fit.nobs) if cluster is None else cluster_codes(dataset, cluster)
    problems = Resampled(
        family, Bounds(), False, None, designs, 0, dataset.response, dataset.weights, clusters, replicates, seed
    )
    job = Job(choose_method(family, "auto"), "mass", observed=True, tests=False)
    with contextlib.closing(LocalExecutor(device)) as executor:
        whole, _ = run_tasks(Planner(problems, job, [set()], None, seed, executor.platform), executor, None, progress)
    estimates = unflatten(whole.estimates)
    verdicts = estimates.verdict[estimates.verdict != Verdict.OK].astype(int)
    if len(verdicts) > _MOST_FAILURES * replicates:
        cause = STATUS_WORDS[Verdict(int(np.bincount(verdicts).argmax()))].partition(";")[0]
        raise FitError(
            f"{len(verdicts):,} of {replicates:,} replicates have no estimate, so the rest would mislead. Most say "
            f"'{cause}'. Merge rare levels, or use table()."
        )
    index = full_index(fit.schema)
    draws = pd.DataFrame(estimates.params[estimates.verdict == Verdict.OK], columns=index)
    return Bootstrap(pd.Series(fit.params, index), draws, len(verdicts))
