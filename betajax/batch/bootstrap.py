"""The nonparametric bootstrap, as one batch whose models differ in their weights."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betajax.batch.answers import Job, unflatten
from betajax.batch.executors import LocalExecutor
from betajax.batch.result import STATUS_WORDS
from betajax.batch.running import run_tasks
from betajax.batch.sources import Designs, SharedRows
from betajax.batch.status import Verdict
from betajax.batch.tasks import Planner
from betajax.data.response import Bounds
from betajax.errors import DataError, FitError
from betajax.fitting.fitted import Estimator, Fitted
from betajax.fitting.search import choose_method
from betajax.inference.sandwich import cluster_codes
from betajax.messages.wording import require_whole
from betajax.results.bootstrap import Bootstrap
from betajax.results.labels import full_index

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
        generators = (np.random.default_rng([self.seed, replicate]) for replicate in range(start, stop))
        counts = [np.bincount(generator.integers(count, size=count), minlength=count) for generator in generators]
        weights = np.array(counts)[:, self.clusters] * np.asarray(self.weights)
        return np.where(weights > 0, self.responses, np.nan), weights


def bootstrap(
    fitted: Fitted, replicates: int, cluster: Any, seed: int, device: str, progress: bool | None
) -> Bootstrap:
    require_whole("number of replicates", replicates, least=20)
    require_whole("seed", seed, least=0)
    dataset = fitted.training_for("The bootstrap").dataset
    dataset.require_no_effects("The bootstrap")
    if fitted.estimator is not Estimator.MAXIMUM:
        raise DataError(
            f"The bootstrap refits by plain maximum likelihood, but this fit is by {fitted.estimator.value}."
        )
    if cluster is None and fitted.errors.clusters:
        raise DataError("This fit's errors are clustered, so give the bootstrap the same `cluster`.")
    family = fitted.schema.family
    rows = fitted.schema.counts.used
    matrices = [matrix.as_dense()._replace(groups={}) for matrix in dataset.matrices()]
    designs = Designs.from_matrices(matrices, np.ones(rows, bool))
    clusters = np.arange(rows) if cluster is None else cluster_codes(dataset, cluster)
    source = Resampled(
        family, Bounds(), False, None, designs, 0, dataset.response, dataset.weights, clusters, replicates, seed
    )
    job = Job(choose_method(family, "auto"), "mass", observed=True, tests=False)
    with contextlib.closing(LocalExecutor(device)) as executor:
        whole, _ = run_tasks(
            Planner(source, job, [set()], None, seed, executor.choose_platform), executor, None, progress
        )
    answers = unflatten(whole.answers)
    verdicts = answers.verdict[answers.verdict != Verdict.OK].astype(int)
    if len(verdicts) > _MOST_FAILURES * replicates:
        cause = STATUS_WORDS[Verdict(int(np.bincount(verdicts).argmax()))].partition(";")[0]
        raise FitError(
            f"{len(verdicts):,} of {replicates:,} replicates have no estimate, so the rest would mislead. Most say "
            f"'{cause}'. Merge rare levels, or use table()."
        )
    index = full_index(fitted.schema)
    draws = pd.DataFrame(answers.params[answers.verdict == Verdict.OK], columns=index)
    return Bootstrap(pd.Series(fitted.params, index), draws, len(verdicts))
