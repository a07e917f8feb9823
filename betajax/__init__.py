"""Regression on bounded responses: the mean and the precision, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from betajax.bayes.priors import ARD, Horseshoe, Laplace, Normal
from betajax.errors import DataError, FitError
from betajax.runtime.version import VERSION

if TYPE_CHECKING:
    from betajax.batch.batch import Batch
    from betajax.batch.result import BatchResult
    from betajax.bayes.posterior import Posterior
    from betajax.constrained.least_squares import least_squares
    from betajax.io.reading import read_table
    from betajax.io.writing import write_table
    from betajax.model import Model, check_gradients, load
    from betajax.results.fit import Fit
    from betajax.runtime.cache import enable_compilation_cache
    from betajax.studies.compare import compare
    from betajax.studies.evaluate import evaluate

__version__ = VERSION
__all__ = [
    "ARD",
    "Batch",
    "BatchResult",
    "DataError",
    "Fit",
    "FitError",
    "Horseshoe",
    "Laplace",
    "Model",
    "Normal",
    "Posterior",
    "check_gradients",
    "compare",
    "enable_compilation_cache",
    "evaluate",
    "least_squares",
    "load",
    "read_table",
    "write_table",
]

# Imported on first use, so that `betajax --help` does not wait for JAX.
_HOMES = {
    "Batch": "batch.batch",
    "BatchResult": "batch.result",
    "Fit": "results.fit",
    "Model": "model",
    "Posterior": "bayes.posterior",
    "check_gradients": "model",
    "enable_compilation_cache": "runtime.cache",
    "compare": "studies.compare",
    "evaluate": "studies.evaluate",
    "least_squares": "constrained.least_squares",
    "load": "model",
    "read_table": "io.reading",
    "write_table": "io.writing",
}


def __getattr__(name: str) -> Any:
    if name in ("functional", "sklearn"):
        return importlib.import_module(f"betajax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'betajax' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"betajax.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
