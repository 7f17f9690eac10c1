"""Files that another program has open on Windows."""

import errno
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


@contextmanager
def held_open(path):
    """Hold a file open. On other systems, where that hinders nobody, renames are made to fail as on Windows."""
    replace = Path.replace

    def refusing(source, destination):
        if path in (source, destination):
            error = PermissionError(errno.EACCES, "Access is denied")
            error.winerror = 5
            raise error
        return replace(source, destination)

    with path.open("rb") if sys.platform == "win32" else patch.object(Path, "replace", refusing):
        yield
