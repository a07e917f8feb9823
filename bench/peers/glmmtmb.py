"""R's glmmTMB, with a thread per core if that is faster. R times itself, so its start-up is not counted."""

import shutil
import subprocess
from collections.abc import Callable
from typing import Any

from betajax.runtime.threads import core_count

FAMILIES = ("beta", "ordered-beta")

_SCRIPT = """
given <- commandArgs(TRUE)
table <- read.csv(file("stdin"))
suppressWarnings(library(glmmTMB))
family <- if (given[3] == "beta") beta_family() else ordbeta()
times <- c()
for (threads in unique(c(1, as.integer(given[4])))) {
  started <- Sys.time()
  control <- glmmTMBControl(parallel = threads)
  fit <- glmmTMB(as.formula(given[1]), table, family, dispformula = as.formula(given[2]), control = control)
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
cat(sprintf(" %.17g %.17g", as.numeric(logLik(fit)), min(times)))
"""

if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(glmmTMB)"], capture_output=True).returncode:
    raise ImportError("there is no Rscript with the glmmTMB package")


def mixed(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    text, table = problem
    mean, _, precision = text.rpartition("|")
    command = ["Rscript", "-e", _SCRIPT, mean, f"~{precision}", case.family, str(core_count())]

    def run() -> tuple[float, float]:
        output = subprocess.run(command, input=table.to_csv(index=False).encode(), stdout=subprocess.PIPE, check=True)
        loglik, seconds = map(float, output.stdout.split()[-2:])
        return loglik, seconds

    return run


def formula(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    return mixed(problem.table(), case)
