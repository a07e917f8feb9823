"""The posterior that an estimator aims at, and the route on which its likelihood is evaluated."""

from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.bayes.prior_density import Prior
from betajax.core.families import Family
from betajax.core.packing import PackedRows, spread_rows
from betajax.core.rows import HostRows, Rows
from betajax.runtime.devices import is_one_cpu, local_devices
from betajax.runtime.routes import fusing_pays

_ROWS_FOR_A_GPU = 100_000  # This counts the rows of all chains that advance together.
_COSTLY_ROW = 30  # A costly family's row takes as long as this many ordinary rows.
_HOST_SECONDS_PER_ROW = 5e-8
_HOST_SECONDS_PER_CELL = 3e-10
_SMALL_COMPILE_SECONDS = 1.0


class Target(NamedTuple):
    """A posterior in whitened coordinates, with the name of the device that its fused programs may use."""

    family: Family
    data: PackedRows  # Its designs are dense.
    prior: Prior
    device: str

    @property
    def total_weight(self) -> float:
        return float(np.sum(self.data.rows.blocks.weights[: self.data.rows.used]))

    @property
    def row_cost(self) -> int:
        """This is the work of one evaluation of the likelihood, counted in ordinary rows."""
        return self.data.layout.count_rows * (_COSTLY_ROW if self.family.is_costly else 1)

    def host_seconds(self, points: float) -> float:
        """Estimate how long the host takes to evaluate the likelihood at that many points."""
        cells = self.data.layout.count_rows * sum(self.data.rows.sizes)
        return points * (self.row_cost * _HOST_SECONDS_PER_ROW + cells * _HOST_SECONDS_PER_CELL)

    def fused_devices(
        self, program: Any, host_seconds: float, compile_seconds: float, chains: int = 1
    ) -> list[jax.Device] | None:
        """Return the devices on which a job should run as a fused program, or None if it should stay on the host.

        `program` tells this job's program from others on the same rows. No device is looked up for a job on the host.
        """
        shape = (program, self.family, self.data.shape)
        if self.device != "gpu" and not fusing_pays(shape, host_seconds, compile_seconds):
            return None
        is_small = self.device == "auto" and chains * self.data.layout.count_rows < _ROWS_FOR_A_GPU
        return local_devices("cpu" if is_small else self.device)

    def rows_for(self, program: str, points: int) -> Rows | HostRows:
        """Return the rows on the route that suits evaluating the likelihood at that many points."""
        devices = self.fused_devices(program, self.host_seconds(points), _SMALL_COMPILE_SECONDS)
        if devices is None:
            return self.data.on_host()
        return self.data.rows if is_one_cpu(devices) else spread_rows(self.data.rows, devices)
