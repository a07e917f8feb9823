import os
import tempfile

# The command line's compilation cache must not touch the user's own.
_CACHE = tempfile.TemporaryDirectory(prefix="betajax-tests-")
os.environ.setdefault("BETAJAX_CACHE", _CACHE.name)
