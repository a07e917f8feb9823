"""R's betareg, through `betareg.fit` on matrices. R times itself, so its start-up is not counted."""

import shutil
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np

import betajax as bj

FAMILIES = ("beta", "extended-beta")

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
  fit <- betareg::betareg.fit(x, values[, 1], z, dist = if (sizes[4]) "xbetax" else "beta")
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
cat(sprintf(" %.17g", c(unlist(fit$coefficients), fit$loglik, median(times))))
"""

if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(betareg)"], capture_output=True).returncode:
    raise ImportError("there is no Rscript with the betareg package")


def fit(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    command = ["Rscript", "-e", _SCRIPT, *map(str, (*problem.X.shape, problem.Z.shape[1], int(case.family != "beta")))]

    def run() -> tuple[float, float]:
        output = subprocess.run(command, input=np.column_stack(problem).tobytes(), stdout=subprocess.PIPE, check=True)
        *coef, loglik, seconds = map(float, output.stdout.split())
        if case.family != "beta":  # betareg's figure is on 20 nodes, so its estimate is scored by the exact integral
            loglik = bj.Model.from_arrays(*problem, family=case.family).loglik(coef)
        return loglik, seconds

    return run
