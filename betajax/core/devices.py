"""Which devices do the work."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from betajax.core.rows import Rows
from betajax.errors import DataError
from betajax.wording import require_choice

DEVICES = ("auto", "cpu", "gpu")


def local_devices(name: str) -> list[jax.Device]:
    """All of this machine's devices of that kind. "auto" prefers GPUs."""
    require_choice("device", name, DEVICES)
    has_gpu = jax.default_backend() == "gpu"
    if name == "gpu" and not has_gpu:
        raise DataError(
            "A GPU was asked for, but JAX finds none. Use device 'auto' or 'cpu'. If this machine has an NVIDIA GPU, "
            'run this in the betajax checkout: pip install ".[cuda]"'
        )
    return jax.local_devices(backend="gpu" if has_gpu and name != "cpu" else "cpu")


def is_one_cpu(devices: list[jax.Device]) -> bool:
    return len(devices) == 1 and devices[0].platform == "cpu"


def spread_rows(rows: Rows, devices: list[jax.Device]) -> Rows:
    """Move rows to the devices once, an equal share to each. Programs then take all blocks at once."""
    count = min(1 << (len(devices).bit_length() - 1), len(rows.blocks.weights))  # capacities are powers of two
    sharding = NamedSharding(Mesh(np.array(devices[:count]), ("blocks",)), PartitionSpec("blocks"))
    with jax.enable_x64(True):
        return Rows(jax.device_put(rows.blocks, sharding), None)
