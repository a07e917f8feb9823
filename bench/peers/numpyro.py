"""NumPyro's NUTS. `MCMC.run` compiles on every call, so its times include that."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from betajax.bayes.diagnostics import Mixing

FAMILIES = ("beta",)


def _model(y: Any, X: Any, Z: Any) -> None:
    mu = jax.nn.sigmoid(X @ numpyro.sample("c", dist.Normal(jnp.zeros(X.shape[1]), 10)))
    phi = jnp.exp(Z @ numpyro.sample("d", dist.Normal(jnp.zeros(Z.shape[1]), 10)))
    numpyro.sample("y", dist.Beta(mu * phi, (1 - mu) * phi), obs=y)


def sample(problem: Any, case: Any) -> Callable[[], tuple[None, float]]:
    """Seconds per 1,000 effective draws, warm-up included and diagnostics not."""
    sampler = MCMC(
        NUTS(_model), num_warmup=400, num_samples=2000, num_chains=2, chain_method="vectorized", progress_bar=False
    )

    def run() -> tuple[None, float]:
        started = time.perf_counter()
        with jax.enable_x64(True):
            sampler.run(jax.random.key(0), *problem)
            draws = np.concatenate(list(sampler.get_samples(group_by_chain=True).values()), axis=-1)
        return None, 1000 * (time.perf_counter() - started) / Mixing.of(draws).ess_bulk.min()

    return run
