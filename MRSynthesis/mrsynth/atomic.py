"""Writes that appear whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mrsynth.errors import MRSynthError
from mrsynth.scratch import scratch_folder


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
            draft.replace(destination)
    except OSError as error:
        raise MRSynthError(f"Cannot write {destination}: {error.strerror or error}.") from error


def write_text(destination: Path, text: str) -> None:
    with atomic_path(destination) as draft:
        draft.write_text(text, encoding="utf-8", newline="")
