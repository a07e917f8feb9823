"""Regression on bounded responses: the mean and the precision, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from betajax.errors import DataError, FitError
from betajax.priors import ARD, Horseshoe, Laplace, Normal

if TYPE_CHECKING:
    from betajax.core.compilation import enable_compilation_cache
    from betajax.data.reading import read_table
    from betajax.data.writing import write_table
    from betajax.linear import least_squares
    from betajax.many import Batch
    from betajax.model import Model, check_gradients, load
    from betajax.results.analysis.comparison import compare
    from betajax.results.batch import BatchResult
    from betajax.results.bayes.posterior import Posterior
    from betajax.results.fit import Fit
    from betajax.validation import evaluate

__version__ = "0.1.0"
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
    "Batch": "many",
    "BatchResult": "results.batch",
    "Fit": "results.fit",
    "Model": "model",
    "Posterior": "results.bayes.posterior",
    "check_gradients": "model",
    "enable_compilation_cache": "core.compilation",
    "compare": "results.analysis.comparison",
    "evaluate": "validation",
    "least_squares": "linear",
    "load": "model",
    "read_table": "data.reading",
    "write_table": "data.writing",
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
