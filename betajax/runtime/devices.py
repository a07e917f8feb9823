"""Which devices do the work."""

import jax

from betajax.errors import DataError
from betajax.messages.wording import require_choice
from betajax.runtime.compilation import require_usable_process

DEVICES = ("auto", "cpu", "gpu")


def local_devices(name: str) -> list[jax.Device]:
    """All of this machine's devices of that kind. "auto" prefers GPUs."""
    require_choice("device", name, DEVICES)
    require_usable_process()
    has_gpu = jax.default_backend() == "gpu"
    if name == "gpu" and not has_gpu:
        raise DataError(
            "A GPU was asked for, but JAX finds none. Use device 'auto' or 'cpu'. If this machine has an NVIDIA GPU, "
            'run this in the betajax checkout: pip install ".[cuda]"'
        )
    return jax.local_devices(backend="gpu" if has_gpu and name != "cpu" else "cpu")


def is_one_cpu(devices: list[jax.Device]) -> bool:
    return len(devices) == 1 and devices[0].platform == "cpu"
