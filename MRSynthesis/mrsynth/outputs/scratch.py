"""Private temporary folders that are removed even after a crash. Needs only the standard library.

The owner of a folder holds a lock on a file in it. The system drops the lock when that process ends, however it
ends, so a later process can tell an abandoned folder from one in use.
"""

import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

PREFIX = ".mrsynth-scratch-"
LOCK_NAME = ".owner"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new folder for this user alone, in the system's temporary folder or, for drafts, in `parent`.

    Abandoned folders in the same place are swept first.
    """
    if parent:
        # A draft is made in the nearest folder that exists, which may have been a higher one the last time.
        for place in (parent.absolute(), *parent.absolute().parents):
            _sweep_once(place)
    else:
        sweep()
    folder = Path(parent or tempfile.gettempdir()).absolute() / f"{PREFIX}{secrets.token_hex(6)}"
    try:
        folder.mkdir(output_folder_mode() if parent else 0o700)
        with (folder / LOCK_NAME).open("wb", buffering=0) as lock:
            # Only a lock file with content counts, so a folder is not swept before it is locked, nor ever on a file
            # system without locks.
            with suppress(OSError):
                lock_file(lock)
                lock.write(b"1")
            yield folder
    finally:
        _remove(folder)


def output_folder_mode() -> int:
    """The mode for a private folder whose files are results: a draft's, a run's or a cache's.

    On Windows, Python 3.12.4 and later turn 0o700 into an access list for the owner alone, which files inherit and
    keep when they are moved out. Any other mode lets them inherit the access list of the place that the user chose.
    """
    return 0o777 if sys.platform == "win32" else 0o700


def sweep(parent: Path | None = None) -> None:
    """Remove this user's scratch folders whose owner has died."""
    for folder in Path(parent or tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # in use, another user's, or just removed
            if (folder / LOCK_NAME).stat().st_size:
                with (folder / LOCK_NAME).open("r+b") as lock:
                    lock_file(lock)
                _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if sys.platform == "win32" and folder.exists():  # there a read-only or an open file stays
        for path in folder.rglob("*"):
            with suppress(OSError):
                path.chmod(stat.S_IWRITE)
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        (folder / LOCK_NAME).write_bytes(b"1")  # if the folder is still there, a later sweep must know it


# A batch writes thousands of results into one folder, and must not list that folder again for each.
_sweep_once = lru_cache(maxsize=64)(sweep)


def lock_file(file: BinaryIO) -> None:
    """Lock until the file is closed; raise OSError if another open file holds the lock."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
