"""R's betareg, through `betareg.fit` on matrices. R times itself, so its start-up is not counted."""

import shutil
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np

FAMILIES = ("beta",)

_SCRIPT = """
sizes <- as.integer(commandArgs(TRUE))
input <- file("stdin", "rb")
values <- matrix(readBin(input, "double", sizes[1] * (1 + sizes[2] + sizes[3])), sizes[1], byrow = TRUE)
x <- values[, 1 + seq_len(sizes[2]), drop = FALSE]
z <- values[, 1 + sizes[2] + seq_len(sizes[3]), drop = FALSE]
colnames(x) <- seq_len(ncol(x))
colnames(z) <- seq_len(ncol(z))
invisible(loadNamespace("betareg"))
times <- c()
while (sum(times) < 0.5) {
  started <- Sys.time()
  fit <- betareg::betareg.fit(x, values[, 1], z)
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
cat(sprintf(" %.17g %.17g", fit$loglik, median(times)))
"""

if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(betareg)"], capture_output=True).returncode:
    raise ImportError("there is no Rscript with the betareg package")


def fit(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    command = ["Rscript", "-e", _SCRIPT, *map(str, (*problem.X.shape, problem.Z.shape[1]))]

    def run() -> tuple[float, float]:
        output = subprocess.run(command, input=np.column_stack(problem).tobytes(), stdout=subprocess.PIPE, check=True)
        loglik, seconds = map(float, output.stdout.split()[-2:])
        return loglik, seconds

    return run
