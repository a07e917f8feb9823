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
type <- c("ML", "BR")[1 + sizes[5]]
invisible(loadNamespace("betareg"))
times <- c()
while (sum(times) < 0.5) {
  started <- Sys.time()
  fit <- betareg::betareg.fit(x, values[, 1], z, dist = c("beta", "xbetax")[1 + sizes[4]], type = type)
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
cat(sprintf(" %.17g", c(unlist(fit$coefficients), fit$loglik, median(times))))
"""

if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(betareg)"], capture_output=True).returncode:
    raise ImportError("there is no Rscript with the betareg package")


def fit(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    command = [
        "Rscript",
        "-e",
        _SCRIPT,
        *map(str, (*problem.X.shape, problem.Z.shape[1], int(case.family != "beta"), int(case.workload == "bias"))),
    ]

    def run() -> tuple[float, float]:
        output = subprocess.run(command, input=np.column_stack(problem).tobytes(), stdout=subprocess.PIPE, check=True)
        *coef, loglik, seconds = map(float, output.stdout.split())
        if case.family != "beta":  # betareg's figure is on 20 nodes, so its estimate is scored by the exact integral
            loglik = bj.Model.from_arrays(*problem, family=case.family).loglik(coef)
        return loglik, seconds

    return run


bias = fit

_USE = """
given <- commandArgs(TRUE)
table <- read.csv(file("stdin"))
fitting <- function() betareg::betareg(as.formula(given[1]), table)
if (given[2] != "fitting()$loglik") fit <- fitting()
use <- str2lang(given[2])
times <- c()
while (sum(times) < 0.3) {
  started <- Sys.time()
  value <- eval(use)
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
cat(sprintf(" %.17g", c(value, median(times))))
"""


def _timed(text: str, table: Any, expression: str) -> Callable[[], tuple[float, float]]:
    def run() -> tuple[float, float]:
        command, rows = ["Rscript", "-e", _USE, text, expression], table.to_csv(index=False).encode()
        value, seconds = map(
            float, subprocess.run(command, input=rows, stdout=subprocess.PIPE, check=True).stdout.split()
        )
        return value, seconds

    return run


def factor(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    return _timed(*problem, "fitting()$loglik")


def predict(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    return _timed(*problem.table(), "mean(predict(fit, table))")


def interval(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    return _timed(*problem.table(), "mean(predict(fit, table, type = 'quantile', at = c(0.025, 0.975)))")


def residuals(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    return _timed(*problem.table(), "{cooks.distance(fit); mean(abs(residuals(fit, 'quantile')))}")


_TEN_FORMULAS = """
given <- commandArgs(TRUE)
table <- read.csv(given[1])
fits <- lapply(given[-1], function(text) betareg::betareg(as.formula(text), table))
invisible(capture.output(lapply(fits, summary)))
cat(sprintf("%.17g", sum(sapply(fits, logLik))))
"""


def ten_formulas(problem: Any, case: Any) -> Callable[[], float]:
    """This times the whole process."""
    path, formulas = problem
    command = ["Rscript", "-e", _TEN_FORMULAS, path, *formulas]
    return lambda: float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
