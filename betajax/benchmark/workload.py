"""What a workload is: it prepares its data, runs through the public API, and checks its own answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import betajax as bj
from betajax.benchmark import simulate
from betajax.benchmark.suite import Case
from betajax.fitting.gradient_check import by_autodiff


@dataclass
class Workload:
    run: Callable[[], Any]  # see `Contestant`
    check: Callable[[], bool]
    problem: Any  # what the peers' adapters are given
    fits: int = 1  # per run
    in_process: bool = True
    maximises: bool = True  # its score is a log-likelihood, which a peer may fall short of but must not beat


def is_at_maximum(fit: bj.Fit) -> bool:
    """Autodiff of the textbook density must confirm the log-likelihood, the maximum and the standard errors."""
    dataset, point, _ = fit._fitted.training_for("The check").dense()
    value, gradient, curvature = by_autodiff(dataset, point)
    covariance = np.linalg.inv(curvature)
    return bool(
        np.isclose(value + dataset.log_jacobian, fit.loglik, rtol=1e-9, atol=1e-8)
        and gradient @ covariance @ gradient < 1e-10
        and np.allclose(np.diag(dataset.basis @ covariance @ dataset.basis.T), np.diag(fit.vcov), 2e-5, 0)
    )


def fit_arrays(case: Case, problem: simulate.Problem) -> bj.Fit:
    return bj.Model.from_arrays(*problem, family=case.family).fit(optimizer=case.optimizer, device=case.device)
