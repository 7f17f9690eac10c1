"""May this path be written, and is the whole result there or none of it? Needs only the standard library.

Nothing that exists is replaced unless the user asks to overwrite, and an input never is. `Outputs` serves results that
are written once, and `claimed_folder` serves runs and caches, which grow.
"""

import filecmp
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from mrsynth.core.errors import Hint, MRSynthError, WrongType, cannot_write
from mrsynth.outputs.atomic import Move, move_together, rename, turn_in
from mrsynth.outputs.scratch import lock_file, output_folder_mode, scratch_folder

PathName = str | os.PathLike[str]

CLAIM_FILE = ".lock"
# Loose files that people keep beside results. Anything else shows that a folder has another purpose.
COMPANION_SUFFIXES = {".log", ".out", ".err", ".txt", ".md", ".toml", ".csv", ".sh", ".py", ".ini", ".db"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    """A kind of folder that is written for the user.

    Args:
        name: What messages call it, such as "reader study".
        entries: Glob patterns for the names that are written into it. Nothing else in it is touched.
        resumes: For `claimed_folder`: whether a folder holds earlier work of this kind to go on with.
    """

    name: str
    entries: tuple[str, ...]
    resumes: Callable[[Path], bool] = lambda folder: False

    def __str__(self) -> str:
        return self.name

    def writes(self, name: str) -> bool:
        """Whether a folder of this kind has entries of that name. Some file systems ignore case."""
        return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in self.entries)


Kind = str | Folder
"""For a file, what messages call it, such as "report"."""


class Occupied(MRSynthError):
    """The path holds something that only `overwrite` may replace."""

    def __init__(self, fact: str, purpose: str = "replace it") -> None:
        super().__init__(f"{fact} Choose another output.", hint=Hint("overwrite", purpose, True))


class Outputs:
    """Everything that one command writes. Make it before the work, so that a bad destination is refused at once.

        outputs = Outputs([(report, "report"), (csv, "table")], inputs=[scan], overwrite=overwrite)
        ...
        with outputs.writing() as draft:
            write_text(draft(report), page)

    Args:
        wanted: Each path with its kind. A path of None is left out.
        inputs: What the command reads. Anything but a path, such as None or an image, is left out.
        overwrite: Replace what exists.
        repeatable: For quick work: a file that exists is refused only at the end, and only if its draft differs.
    """

    def __init__(
        self,
        wanted: Iterable[tuple[PathName | None, Kind]],
        *,
        inputs: Iterable[object] = (),
        overwrite: bool = False,
        repeatable: bool = False,
    ) -> None:
        pairs = [(as_path(path, str(kind)), kind) for path, kind in wanted if path is not None]
        _refuse_sharing(pairs)
        refuse_inputs(pairs, inputs)
        self._kinds, self._overwrite = dict(pairs), overwrite
        for path, kind in pairs:
            check_writable(path, kind)
            if not (overwrite or repeatable):
                _refuse_occupied(path, kind)
            elif overwrite and path.is_file() and os.access(path, os.W_OK):
                rename(path, path)  # changes nothing, but fails on Windows if a spreadsheet, say, has the file open

    @contextmanager
    def writing(self) -> Iterator[Callable[[PathName], Path]]:
        """Yield a function that gives the path at which to draft an output. For a folder, that is an empty folder.

        When the block ends, the destinations are checked again, and the drafts appear together or not at all.
        """
        drafts: dict[Path, Path] = {}
        current: Path | None = None
        with ExitStack() as scratches:

            def draft(name: PathName) -> Path:
                nonlocal current
                current = path = Path(name)
                if path not in drafts:
                    drafts[path] = _new_draft(path, self._kinds[path], scratches)
                return drafts[path]

            try:
                yield draft
                self._put_in_place(drafts)
            except OSError as error:
                raise cannot_write(current, error) from error
            except MRSynthError as error:
                for path, hidden in drafts.items():
                    error.args = (str(error).replace(str(hidden), str(path)),)
                raise

    def _put_in_place(self, drafts: dict[Path, Path]) -> None:
        with ExitStack() as turns:
            for folder in sorted({_real(_shared_folder(path, self._kinds[path])) for path in drafts}):
                folder.mkdir(parents=True, exist_ok=True)
                turns.enter_context(turn_in(folder))
            moves = []
            for path, draft in drafts.items():
                kind = self._kinds[path]
                _refuse_wrong_type(path, kind)
                if not self._overwrite:
                    if path.is_file() and filecmp.cmp(draft, path, shallow=False):
                        continue
                    _refuse_occupied(path, kind)
                moves += _moves(draft, path, kind)
            move_together(moves)


def check_folder(folder: PathName, kind: Folder, *, inputs: Iterable[object] = (), overwrite: bool = False) -> None:
    """Refuse, without making anything, a folder that `claimed_folder` would refuse."""
    path = as_path(folder, kind.name)
    check_writable(path, kind)
    if not (path.is_dir() and _resumes(path, kind)):  # one of ours may be given as an input, to go on with it
        refuse_inputs([(path, kind)], inputs)
        if not overwrite:
            _refuse_occupied(path, kind)


@contextmanager
def claimed_folder(
    folder: PathName, kind: Folder, *, inputs: Iterable[object] = (), overwrite: bool = False
) -> Iterator[Path]:
    """Hold a folder that is written bit by bit, such as a run. The claim ends with this process, however it ends.

    Args:
        folder: New, empty or an earlier one of this kind. It may also hold loose notes and logs.
        kind: Its `resumes` must accept a folder that was stopped at any point, so write what it looks for first.
        inputs: What the command reads, as for `Outputs`.
        overwrite: Write into any other folder too. Nothing is deleted.
    """
    path, inputs = as_path(folder, kind.name), list(inputs)
    check_folder(path, kind, inputs=inputs, overwrite=overwrite)
    path.mkdir(output_folder_mode(), parents=True, exist_ok=True)
    with (path / CLAIM_FILE).open("ab") as lock:
        try:
            lock_file(lock)
        except (BlockingIOError, PermissionError) as error:
            raise MRSynthError(f"Another process is writing to {path}. Wait for it, or choose another.") from error
        except OSError:
            log.info("%s cannot be locked: start only one process on it.", path)
        check_folder(path, kind, inputs=inputs, overwrite=overwrite)
        yield path


def as_path(value: object, name: str) -> Path:
    """The argument `name` as a path, or a plain error."""
    if not isinstance(value, str | os.PathLike):
        raise WrongType(name, value, "a path")
    if not os.fspath(value):
        raise MRSynthError(f"The path for `{name}` is empty.")
    return Path(value)


def check_writable(path: Path, kind: Kind) -> None:
    """Refuse a path that cannot be made. It is tried out, since permissions do not tell on Windows or on a share."""
    try:
        _refuse_wrong_type(path, kind)
        place = _draft_place(path, kind)
        if not place.is_dir():
            raise MRSynthError(f"Cannot write {path}: {place} is not a folder.")
        new_names = set(path.absolute().parts[len(place.parts) :])
        if ".." in new_names:  # what is at such a path cannot be seen until the folder is made
            raise MRSynthError(f"Cannot write {path}: it leads through a folder that does not exist.")
        with scratch_folder(place) as trial:
            for name in new_names:
                (trial / name).write_bytes(b"1")
    except OSError as error:
        raise cannot_write(path, error) from error


def refuse_inputs(outputs: Iterable[tuple[Path, Kind]], inputs: Iterable[object]) -> None:
    """Refuse an output that is an input under any name, or a folder in which an input would be replaced."""
    paths = [Path(path) for path in inputs if isinstance(path, str | os.PathLike)]
    identities = {_file_identity(place) for path in paths for place in (path, *_real(path).parents)} - {None}
    given = {_file_identity(path) for path in paths} - {None}
    for output, kind in outputs:
        if _file_identity(output) in given:
            raise MRSynthError(f"{output} is also an input. Choose another output.")
        for entry in _replaced(output, kind):
            if _file_identity(entry) in identities:
                raise MRSynthError(f"{entry} is also an input. Choose another output than {output}.")


def is_free(folder: Path) -> bool:
    """Whether a folder is new, or holds only hidden files, notes and logs."""
    return not os.path.lexists(folder) or (folder.is_dir() and all(map(_is_companion, folder.iterdir())))


def _refuse_sharing(pairs: list[tuple[Path, Kind]]) -> None:
    places = [Path(str(_real(path)).casefold()) for path, _ in pairs]  # as Windows and macOS compare them
    for index, (path, kind) in enumerate(pairs):
        for other, (_, other_kind) in zip(places[:index], pairs, strict=False):
            if places[index].is_relative_to(other) or other.is_relative_to(places[index]):
                raise MRSynthError(f"The {other_kind} and the {kind} cannot both go to {path}. Give each its own.")


def _refuse_wrong_type(path: Path, kind: Kind) -> None:
    if isinstance(kind, Folder) and os.path.lexists(path) and not path.is_dir():
        raise MRSynthError(f"Cannot write {path}: it is not a folder.")
    if not isinstance(kind, Folder) and path.exists() and not path.is_file():
        raise MRSynthError(f"Cannot write {path}: it is a folder or a device, not a file.")


def _refuse_occupied(path: Path, kind: Kind) -> None:
    if not isinstance(kind, Folder):
        is_reserved = path.is_file() and not path.stat().st_size  # by a script's mktemp: there is nothing to lose
        if os.path.lexists(path) and not is_reserved:
            raise Occupied(f"{path} exists.")
    elif replaced := _replaced(path, kind):
        raise Occupied(f"{path} already holds {replaced[0].name}.", f"replace the {kind} there")
    elif not is_free(path):
        raise Occupied(f"{path} holds other files.", "write beside them")


def _resumes(path: Path, kind: Folder) -> bool:
    with suppress(OSError):
        return kind.resumes(path)
    return False


def _is_companion(entry: Path) -> bool:
    return entry.name.startswith(".") or (entry.suffix.lower() in COMPANION_SUFFIXES and entry.is_file())


def _replaced(path: Path, kind: Kind) -> list[Path]:
    """What writing this output would take the place of."""
    if isinstance(kind, Folder):
        return sorted(entry for entry in path.iterdir() if kind.writes(entry.name)) if os.path.isdir(path) else []  # noqa: PTH112
    return [path] if os.path.lexists(path) else []


def _draft_place(path: Path, kind: Kind) -> Path:
    """The nearest thing that exists. A draft made there is on the right file system, and inherits the right access."""
    path = path.absolute()
    return next(
        filter(os.path.lexists, [path, *path.parents] if isinstance(kind, Folder) else path.parents), path.parent
    )


def _shared_folder(path: Path, kind: Kind) -> Path:
    """The folder whose entries change."""
    return path if isinstance(kind, Folder) and path.is_dir() else path.parent


def _new_draft(path: Path, kind: Kind, scratches: ExitStack) -> Path:
    scratch = scratches.enter_context(scratch_folder(_draft_place(path, kind)))
    (scratch / "old").mkdir()
    draft = scratch / "new" / ("folder" if isinstance(kind, Folder) else path.name)
    (draft if isinstance(kind, Folder) else draft.parent).mkdir(parents=True)
    return draft


def _moves(draft: Path, path: Path, kind: Kind) -> list[Move]:
    """A folder that exists is kept, with its permissions: it may be a link, a share or the current folder."""
    old = draft.parent.with_name("old")
    if not (isinstance(kind, Folder) and path.is_dir()):
        return [Move(draft, path, old / draft.name)]
    entries: dict[str, Path | None] = {entry.name: None for entry in _replaced(path, kind)}
    entries |= {entry.name: entry for entry in sorted(draft.iterdir())}
    return [Move(entry, path / name, old / name) for name, entry in entries.items()]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises on a loop of links


def _file_identity(path: Path) -> tuple[int, int] | Path | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else _real(path)  # some network drives number no files
