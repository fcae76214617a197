"""For the few cases that the oldest supported libraries can't set up."""

from contextlib import contextmanager
from importlib.metadata import version

import pytest
from packaging.version import Version


@contextmanager
def skipped_before(package, release, reason):
    """An error in the block skips the test under an earlier release, and fails it under others."""
    try:
        yield
    except Exception:
        if Version(installed := version(package)) < Version(release):
            pytest.skip(f"{package} {installed} {reason}")
        raise
