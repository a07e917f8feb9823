"""SciPy's SLSQP on the split problem, with analytic gradients and warm starts. The precision is constant."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import digamma, expit, gammaln

FAMILIES = ("beta",)


def trace(y: np.ndarray, features: np.ndarray, budgets: np.ndarray) -> list[float]:
    """The log-likelihood at each budget. Parameters are the intercept, ln φ, then c⁺ and c⁻."""
    X = (features - features.mean(axis=0)) / features.std(axis=0)
    terms, log_y, log_complement = X.shape[1], np.log(y), np.log1p(-y)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        mu, phi = expit(point[0] + X @ (point[2 : 2 + terms] - point[2 + terms :])), np.exp(point[1])
        a = mu * phi
        b = (1 - mu) * phi
        loglik = gammaln(phi) - gammaln(a) - gammaln(b) + (a - 1) * log_y + (b - 1) * log_complement
        in_a, in_b = log_y - digamma(a), log_complement - digamma(b)
        in_mean, in_precision = a * (1 - mu) * (in_a - in_b), a * in_a + b * in_b + phi * digamma(phi)
        slopes = in_mean @ X / len(y)
        return -loglik.mean(), -np.concatenate([[in_mean.mean(), in_precision.mean()], slopes, -slopes])

    point, logliks, spent = np.r_[0, 2, np.zeros(2 * terms)], [], np.r_[0, 0, np.ones(2 * terms)]
    for budget in budgets:
        within = {"type": "ineq", "fun": lambda at, budget=budget: budget - spent @ at, "jac": lambda _: -spent}
        bounds = [(None, None)] * 2 + [(0, None)] * (2 * terms)
        found = minimize(loss, point, jac=True, method="SLSQP", bounds=bounds, constraints=within, tol=1e-8)
        point = found.x
        logliks.append(-found.fun * len(y))
    return logliks


def path(problem: Any, case: Any) -> Callable[[], float]:
    (y, X, _), folds, budgets = problem

    def run() -> float:
        for fold in np.unique(folds):
            trace(y[folds != fold], X[folds != fold, 1:], budgets)
        return sum(trace(y, X[:, 1:], budgets))

    return run
