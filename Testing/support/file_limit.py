"""A stand-in for a full disk."""

from contextlib import contextmanager

import pytest


@contextmanager
def little_room(size):
    """Make the system fail every write that takes a file past `size` bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
