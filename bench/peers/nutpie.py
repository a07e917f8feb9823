"""nutpie on a PyMC model. It needs an environment of its own, whose Python is named by $BETAJAX_NUTPIE_PYTHON."""

import os
import pickle
import subprocess
from collections.abc import Callable
from typing import Any

from betajax.runtime.threads import core_count

FAMILIES = ("beta",)

_SERVER = """
import pickle, sys, time
import arviz, numpy as np, nutpie, pymc as pm
print(flush=True)
y, X, Z, chains = pickle.load(sys.stdin.buffer)
with pm.Model() as model:
    mu = pm.math.sigmoid(np.array(X) @ pm.Normal("c", 0, 10, shape=X.shape[1]))
    phi = pm.math.exp(np.array(Z) @ pm.Normal("d", 0, 10, shape=Z.shape[1]))
    pm.Beta("y", mu * phi, (1 - mu) * phi, observed=np.array(y))
compiled = nutpie.compile_pymc_model(model)
for seed, _ in enumerate(sys.stdin.buffer):
    started = time.perf_counter()
    trace = nutpie.sample(compiled, chains=chains, draws=2000, seed=seed, progress_bar=False, save_warmup=False)
    seconds = time.perf_counter() - started
    ess = arviz.ess(trace)
    print(1000 * seconds / min(float(ess[name].min()) for name in "cd"), flush=True)
"""

if "BETAJAX_NUTPIE_PYTHON" not in os.environ:
    raise ImportError("set BETAJAX_NUTPIE_PYTHON to a Python that has nutpie and pymc")


def sample(problem: Any, case: Any) -> Callable[[], tuple[None, float]]:
    """Seconds per 1,000 effective draws, warm-up included and diagnostics not. One chain per core."""
    command = [os.environ["BETAJAX_NUTPIE_PYTHON"], "-c", _SERVER]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    server = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    server.stdout.readline()  # its imports are done
    requests = [pickle.dumps((*problem, core_count()))]

    def run() -> tuple[None, float]:
        server.stdin.write((requests.pop() if requests else b"") + b"\n")
        server.stdin.flush()
        return None, float(server.stdout.readline())

    return run
