import gc
import sys
from typing import NamedTuple

import pytest

from betajax.cli import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def betajax(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["betajax", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code, *capsys.readouterr())

    return run
