import os
import tempfile

import hypothesis

import betajax as bj

pytest_plugins = ["tests.command"]

# One throwaway compilation cache serves every test process, and keeps the command line away from the user's own.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="betajax-tests-")
    os.environ["BETAJAX_CACHE"] = os.environ.get("BETAJAX_TEST_CACHE", _CACHE.name)
bj.enable_compilation_cache()

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")
