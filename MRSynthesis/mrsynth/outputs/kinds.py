"""The kinds of output, and how an earlier one is recognised by its content. Needs only the standard library.

The kinds of volumes are in `mrsynth.volumes.kinds`.
"""

import csv
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

# How each format holds a last line that its readers pass over. PNG and HDF5 readers stop before it.
_COMMENTS = {
    **dict.fromkeys((".html", ".htm", ".md"), "\n<!-- {} -->\n"),
    **dict.fromkeys((".tfm", ".txt", ".h5", ".png"), "\n# {}\n"),
    ".tex": "% {}\n",
}
_LARGEST_SEALED_BYTES = 2**30
_LONGEST_HEADER_BYTES = 2**16


@dataclass(frozen=True)
class Kind:
    """A kind of file or folder that is written for the user.

    Args:
        name: What messages call it, such as "report".
        is_ours: Whether an existing file, or folder, is an earlier output of this kind. It may raise OSError.
        entries: For a folder, glob patterns for the names that are written into it. Nothing else in it is touched.
        finish: Called on each finished draft, to leave the sign that `is_ours` looks for.
    """

    name: str
    is_ours: Callable[[Path], bool]
    entries: tuple[str, ...] = ()
    finish: Callable[[Path], None] = lambda draft: None

    @property
    def is_folder(self) -> bool:
        return bool(self.entries)

    def writes(self, name: str) -> bool:
        """Whether a folder of this kind has entries of that name. Some file systems ignore case."""
        return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in self.entries)


def sealed_kind(name: str) -> Kind:
    """A kind of HTML, Markdown, LaTeX, PNG or transform file, which gets a last line with its kind and checksum.

    Once the user has edited such a file it is theirs. So is a file of another format, which has no room for the line.
    """

    def seal(path: Path, content: bytes) -> bytes:
        words = f"MRSynthesis {name} {hashlib.sha256(content).hexdigest()[:16]}"
        return _COMMENTS.get(path.suffix.lower(), "").format(words).encode()

    def is_ours(path: Path) -> bool:
        length = len(seal(path, b""))
        if not length or path.stat().st_size > _LARGEST_SEALED_BYTES:
            return False
        content = path.read_bytes()
        return content[-length:] == seal(path, content[:-length])

    def finish(draft: Path) -> None:
        with draft.open("r+b") as file:
            file.write(seal(draft, file.read()))

    return Kind(name, is_ours, finish=finish)


def csv_kind(name: str, is_header: Callable[[list[str]], bool]) -> Kind:
    """A kind of table from `mrsynth.reporting.tables`, known by its header, since CSV has no comments."""

    def is_ours(path: Path) -> bool:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            line = file.readline(_LONGEST_HEADER_BYTES)
        return line.startswith("\ufeff") and is_header(next(csv.reader([line[1:]]), []))

    return Kind(name, is_ours)
