import signal
import subprocess
import sys
import time

import pytest

from tests import simulated

# Says when the command's work has begun, so that the signal does not arrive during its imports.
SCRIPT = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from betajax.cli import main
from betajax.bayes.sampler import Sampler
draw = Sampler.draw
def announced(self, count, *more):
    if count > 1000:
        print("drawing", flush=True)
    return draw(self, count, *more)
Sampler.draw = announced
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_ctrl_c_stops_a_long_run_and_keeps_the_old_output(tmp_path):
    simulated.table().to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "out.json").write_text("earlier")
    command = [sys.executable, "-c", SCRIPT, "sample", "data.csv", "-f", simulated.FORMULA, "--draws", "1000000"]
    with subprocess.Popen(
        [*command, "-o", "out.json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline() == b"drawing\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "out.json"]
    assert (tmp_path / "out.json").read_text() == "earlier"
