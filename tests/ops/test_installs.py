import os
import subprocess
import sys

KERNEL = """
from calib_core.compiled import compiled

@compiled
def twice(number):
    return 2 * number

print(twice(21))
"""


def test_compiled_code_runs_with_nowhere_to_cache_it_and_is_cached_where_it_can_be(tmp_path):
    """A file stands where each folder would go, since permissions do not stop root."""
    (script := tmp_path / "kernel.py").write_text(KERNEL)
    (cache := tmp_path / "__pycache__").touch()
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(cache))
    assert subprocess.check_output([sys.executable, script], env=environment) == b"42\n"
    cache.unlink()
    assert subprocess.check_output([sys.executable, script], env=environment) == b"42\n"
    assert list(cache.rglob("*.nbi"))
