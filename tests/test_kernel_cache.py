"""The kernels' cache, on a small package that is laid out like kinshap."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kinshap._numba import caching

FILES = {
    "__init__.py": "",
    "_numba/__init__.py": "",
    "constants.py": "GAIN = 1",
    "callee.py": (
        "from kinshap.constants import GAIN\nfrom kinshap._numba.caching import njit\n"
        "@njit\ndef add(x): return x + GAIN"
    ),
    "caller.py": (
        "from kinshap import callee\nfrom kinshap._numba.caching import njit\n"
        "@njit(cache=True)\ndef run(x): return callee.add(x)"
    ),
}
# Root may write anywhere. It steps down late, since Python itself may lie in root's own home.
RUN = """
import os, sys, numba
numba.core.registry.cpu_target.target_context.refresh()
if sys.argv[1] == "read-only" and os.getuid() == 0:
    numba.njit(lambda: 0)()
    os.setuid(65534)
from kinshap.caller import run
print(run(0), "compiled" if run.stats.cache_misses else "loaded")
"""
on_unix = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs Unix permissions")


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kinshap" / "_numba").mkdir(parents=True)
        shutil.copy(caching.__file__, folder / "kinshap" / "_numba")
        for file, text in FILES.items():
            (folder / "kinshap" / file).write_text(text)
        (folder / "tmp").mkdir()
        yield folder


def run(folder, mode="writable"):
    if mode == "read-only":
        for path in (folder, folder / "kinshap", folder / "kinshap" / "_numba"):
            path.chmod(0o555)
        (folder / "tmp").chmod(0o1777)
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    environment = kept | {"HOME": str(folder), "TMPDIR": str(folder / "tmp")}
    command = [sys.executable, "-B", "-c", RUN, mode]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def test_a_change_two_imports_away_replaces_the_kernel(folder):
    assert run(folder) == "1 compiled"
    (folder / "kinshap" / "constants.py").write_text("GAIN = 2")
    assert [run(folder), run(folder)] == ["2 compiled", "2 loaded"]
    assert len(list(folder.rglob("*.nbc"))) == 1


@on_unix
def test_read_only_and_without_a_home_a_second_process_compiles_nothing(folder):
    assert [run(folder, "read-only"), run(folder, "read-only")] == ["1 compiled", "1 loaded"]
    (private,) = (folder / "tmp").iterdir()
    assert list(private.rglob("*.nbc"))
    # Kernels that others could have written are not run, which leaves no cache at all.
    private.chmod(0o777)
    assert run(folder, "read-only") == "1 compiled"


def test_no_kernel_goes_round_this_cache():
    own = Path(caching.__file__)
    direct = re.compile(r"numba\.n?jit\b|^from numba import .*\bn?jit\b", re.MULTILINE)
    files = [
        file for file in own.parents[1].rglob("*.py") if direct.search(file.read_text("utf-8"))
    ]
    assert files == [own]
