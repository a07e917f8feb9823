"""Writes simulated_listening_test.csv: simulated opinion scores on a scale from 1 to 5. No listener was involved."""

from pathlib import Path

import numpy as np
import pandas as pd

generator = np.random.default_rng(2027)
table = pd.MultiIndex.from_product(
    [["clean", "narrowband", "wideband"], [0, 6, 12, 18, 24], [f"L{number:02}" for number in range(1, 17)]],
    names=["codec", "snr", "listener"],
).to_frame(index=False)
codec = table["codec"].map({"clean": 0.0, "narrowband": -0.9, "wideband": -0.3})
listener = generator.normal(scale=0.2, size=16)[table.index % 16]
mean = 1 / (1 + np.exp(-(-0.8 + 0.09 * table["snr"] + codec + listener)))
precision = np.exp(2.3 + 0.04 * table["snr"])
table["mos"] = (1 + 4 * generator.beta(mean * precision, (1 - mean) * precision)).round(3)
table.to_csv(Path(__file__).with_name("simulated_listening_test.csv"), index=False)
