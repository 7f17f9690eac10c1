"""Writes that appear whole or not at all. Needs only the standard library.

Nothing here asks whose file is replaced. For a path that the user chose, go through `mrsynth.outputs`.
"""

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mrsynth.core.errors import MRSynthError, cannot_write
from mrsynth.outputs.scratch import lock_file, scratch_folder

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
TURN_FILE = ".mrsynth-lock"
TURN_SECONDS = 60  # a turn lasts for a few renames, so only a suspended process holds one for this long
# On Windows a rename fails while another program, such as a virus scanner or OneDrive, has either file open.
HELD_OPEN = (5, 32)  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION
RENAME_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 0)  # seconds after each attempt

_held: set[Path] = set()  # those that outlasted the pauses are tried only once, so that they do not slow a run


class InUse(MRSynthError):
    """Windows would not let a file be replaced. It may do so later."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"Cannot write {path}: another program has it open, or it is protected.")


def rename(source: Path, destination: Path) -> None:
    """`Path.replace`, with patience for a file that is held open."""
    for pause in (0,) if destination in _held else RENAME_PAUSES:
        try:
            source.replace(destination)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in HELD_OPEN:
                raise
            time.sleep(pause)
        else:
            _held.discard(destination)
            return
    _held.add(destination)
    raise InUse(destination)


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yield a path of the same name, in a private folder beside `destination`, and move it there on success.

    The caller may make a file of it or, if `destination` does not exist yet, a folder.
    """
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(destination.parent) as folder:
            draft = folder / destination.name
            yield draft
            rename(draft, destination)
    except OSError as error:
        raise cannot_write(destination, error) from error


def write_text(destination: Path, text: str) -> None:
    with atomic_path(destination) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


@dataclass(frozen=True)
class Move:
    """One file or folder to put in place. All three paths are on one file system."""

    draft: Path | None  # None only removes what is at the destination
    destination: Path
    backup: Path  # where what was at the destination waits until every move has succeeded


def move_together(moves: Sequence[Move]) -> None:
    """Make all the moves or, if one fails, none. Ctrl-C takes effect afterwards."""
    with _uninterrupted(), ExitStack() as undo:
        for move in moves:
            try:
                _move(move, undo)
            except InUse:
                raise InUse(move.destination) from None
            except OSError as error:
                raise cannot_write(move.destination, error) from error
        undo.pop_all()


def _move(move: Move, undo: ExitStack) -> None:
    draft, destination = move.draft, move.destination
    if not os.path.lexists(destination):
        if draft:
            rename(draft, destination)
            undo.callback(rename, destination, draft)
        return
    if draft and draft.is_file() and destination.is_file() and not destination.is_symlink():
        with suppress(OSError):  # some file systems have no modes, or no hard links
            shutil.copymode(destination, draft)
            if os.access(destination, os.W_OK):  # Windows moves a read-only file aside, but does not replace it
                move.backup.hardlink_to(destination)  # so that the name is never missing, even after a power cut
        if move.backup.exists():
            rename(draft, destination)
            undo.callback(rename, move.backup, destination)
            return
    rename(destination, move.backup)
    undo.callback(rename, move.backup, destination)
    _move(move, undo)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back the signals that stop a command. Python handles them in the main thread alone."""
    held: list[int] = []
    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in filter(lambda number: signal.getsignal(number) is not None, STOP_SIGNALS):
                    previous = signal.signal(number, lambda number, frame: held.append(number))
                    handlers.callback(signal.signal, number, previous)
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def turn_in(folder: Path) -> Iterator[None]:
    """Wait until no other command is putting results into `folder`, and keep them all out meanwhile."""
    path, deadline = folder / TURN_FILE, time.monotonic() + TURN_SECONDS
    while (turn := _take_turn(path)) is None:
        if time.monotonic() > deadline:
            raise MRSynthError(f"Another process is writing to {folder}. Wait for it, or choose another.")
        time.sleep(0.01)
    with turn:
        yield


def _take_turn(path: Path) -> ExitStack | None:
    """None while another process has the turn. Closing the result ends the turn and removes its file."""

    def remove() -> None:
        with suppress(OSError):  # on Windows, the next process may have it open already
            path.unlink()

    with ExitStack() as turn:
        if sys.platform == "win32":
            turn.callback(remove)  # only a closed file can be removed there
        try:
            file = turn.enter_context(path.open("ab"))
        except PermissionError:  # another user's, who may have crashed
            return turn.pop_all()
        try:
            lock_file(file)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return None  # the last holder has removed the file that was opened
        except (BlockingIOError, PermissionError, FileNotFoundError):
            return None
        except OSError:  # a file system without locks
            pass
        if sys.platform != "win32":
            turn.callback(remove)
        return turn.pop_all()
