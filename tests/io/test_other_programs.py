"""Writing harms nothing that belongs to the user or to another program."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import betajax as bj
from betajax.batch.checkpoint import open_checkpoint, remove_checkpoint
from betajax.runtime import cache

TABLE = pd.DataFrame({"x": [1]})
posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX files.")


@posix_only
def test_overwriting_keeps_the_mode_and_the_group(tmp_path):
    path = tmp_path / "out.csv"
    path.touch()
    group = 12345 if os.getuid() == 0 else max(os.getgroups(), default=os.getgid())
    os.chown(path, -1, group)
    path.chmod(0o664)
    bj.write_table(TABLE, path)
    assert (path.stat().st_mode & 0o777, path.stat().st_gid, path.read_text()) == (0o664, group, "x\n1\n")


@posix_only
def test_an_open_file_is_appended_to(tmp_path):
    (tmp_path / "all.csv").write_text("earlier\n")
    with (tmp_path / "all.csv").open("a") as file:
        bj.write_table(TABLE, f"/dev/fd/{file.fileno()}")
    assert (tmp_path / "all.csv").read_text() == "earlier\nx\n1\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a full device.")
def test_a_full_stdout_is_explained():
    with open("/dev/full", "w") as full:
        run = subprocess.run(
            [sys.executable, "-m", "betajax", "--version"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (run.returncode, run.stderr) == (2, "betajax: error: Cannot write the results: No space left on device.\n")


@posix_only
def test_a_checkpoint_serves_one_run_at_a_time_and_ignores_a_file_browser(tmp_path):
    (tmp_path / ".DS_Store").touch()
    with open_checkpoint(tmp_path, {}) as checkpoint:
        checkpoint.save(0, {"values": np.ones(2)})
        with pytest.raises(bj.DataError, match="Another run"), open_checkpoint(tmp_path, {}):
            pass
        remove_checkpoint(tmp_path)
        assert checkpoint.load(0)["values"].tolist() == [1, 1]
    remove_checkpoint(tmp_path)
    remove_checkpoint(tmp_path / "gone")
    assert [path.name for path in tmp_path.iterdir()] == [".DS_Store"]


@pytest.fixture
def restored_cache():
    before = jax.config.values["jax_compilation_cache_dir"]
    yield
    jax.config.update("jax_compilation_cache_dir", before)


def test_a_cache_folder_that_the_user_set_stays(tmp_path, restored_cache):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    assert bj.enable_compilation_cache() == tmp_path
    assert jax.config.values["jax_compilation_cache_dir"] == str(tmp_path)


def test_the_cache_loses_its_oldest_programs_and_nothing_else(tmp_path, monkeypatch, restored_cache):
    monkeypatch.setattr(cache, "CACHE_BYTES", 25)
    for age, name in enumerate(["new-cache", "older-cache", "oldest-cache", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (1e9 - age, 1e9 - age))
    bj.enable_compilation_cache(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new-cache", "notes.txt", "older-cache"]
