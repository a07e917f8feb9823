"""The simulated problems that workloads share."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.benchmark.suite import Case
from betajax.core.families import make_family
from betajax.messages.wording import require_whole

LISTENING_FEATURES = 40
_CORRELATION = 0.3
_PRECISION = 20.0
_OTHER_PREDICTORS = {"lower": -2.5, "upper": 2.0, "zero": -2.5, "one": -2.0, "exceedance": -1.0}


class Problem(NamedTuple):
    y: np.ndarray
    X: np.ndarray
    Z: np.ndarray

    def table(self) -> tuple[str, pd.DataFrame]:
        """The same problem as a formula and a table."""
        parts = [
            {f"{prefix}{index}": design[:, index] for index in range(1, design.shape[1])}
            for prefix, design in (("x", self.X), ("z", self.Z))
        ]
        formula = "y ~ " + " | ".join(" + ".join(part) or "1" for part in parts)
        return formula, pd.DataFrame({"y": self.y, **parts[0], **parts[1]})


def design(generator: np.random.Generator, rows: int, terms: int) -> np.ndarray:
    """An intercept, then standard normal features with equal correlations."""
    matrix = generator.normal(scale=np.sqrt(1 - _CORRELATION), size=(rows, terms))
    matrix += generator.normal(scale=np.sqrt(_CORRELATION), size=(rows, 1))
    matrix[:, 0] = 1
    return matrix


def responses(generator: np.random.Generator, family_name: str, X: np.ndarray, Z: np.ndarray, count: int) -> np.ndarray:
    """Responses as rows, each with coefficients of its own and a precision near 20."""
    terms = X.shape[1]
    spread_terms = Z.shape[1]
    eta = generator.normal(scale=0.5 / np.sqrt(terms), size=(count, terms)) @ X.T
    slopes = generator.normal(scale=0.3 / np.sqrt(spread_terms), size=(count, spread_terms - 1))
    log_precision = np.log(_PRECISION) + slopes @ Z[:, 1:].T
    return simulated(generator, family_name, eta.ravel(), log_precision.ravel()).reshape(eta.shape)


def simulated(generator: np.random.Generator, name: str, eta: np.ndarray, log_precision: Any) -> np.ndarray:
    """A family with mass on the bounds puts a few percent to a fifth of the rows there."""
    family = make_family(name)
    others = [_OTHER_PREDICTORS[submodel] for submodel in family.submodels[2:]]
    y = family.simulate(generator, np.broadcast_arrays(eta, log_precision / family.precision_power, *others))
    return np.clip(y, 1e-12, 1 - 1e-12) if name == "beta" else y  # peers clip or fail nearer a bound


def grouped(case: Case) -> tuple[str, pd.DataFrame]:
    """A formula and a table with crossed random intercepts in the mean, each of deviation ½."""
    generator = np.random.default_rng(case.seed)
    plain = problem(case)
    formula, table = plain.table()
    eta = plain.X @ generator.normal(scale=0.2, size=case.mean_terms)
    for index, levels in enumerate(case.levels or [200]):
        require_whole("number of levels", levels, least=2)
        table[f"g{index}"] = generator.integers(levels, size=case.rows)
        eta += generator.normal(scale=0.5, size=levels)[table[f"g{index}"]]
    effects = "".join(f"+ (1 | {name}) " for name in table if name.startswith("g"))
    return formula.replace("|", f"{effects}|"), table.assign(
        y=simulated(generator, case.family, eta, np.log(_PRECISION))
    )


def listening_test(case: Case) -> pd.DataFrame:
    """Scores that depend on the feature x1 and on five codecs. The talkers and the other features are noise."""
    generator = np.random.default_rng(case.seed)
    features = design(generator, case.rows, 1 + LISTENING_FEATURES)
    codecs = generator.integers(5, size=case.rows)
    eta = 0.3 + 0.8 * features[:, 1] + generator.normal(scale=0.4, size=5)[codecs]
    table = pd.DataFrame(features[:, 1:], columns=[f"x{index}" for index in range(1, features.shape[1])])
    return table.assign(
        y=simulated(generator, case.family, eta, np.log(_PRECISION) + 0.2 * features[:, 1]),
        codec=[f"codec{code}" for code in codecs],
        talker=[f"talker{code}" for code in generator.integers(4, size=case.rows)],
    )


def problem(case: Case, seed_offset: int = 0) -> Problem:
    for name in ("rows", "mean_terms", "precision_terms", "models"):
        require_whole(name, getattr(case, name), least=1)
    generator = np.random.default_rng([case.seed, seed_offset])
    X = design(generator, case.rows, case.mean_terms)
    Z = design(generator, case.rows, case.precision_terms)
    return Problem(responses(generator, case.family, X, Z, 1)[0], X, Z)
