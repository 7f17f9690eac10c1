"""The files of a dataset folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from mrsynth.core.errors import describe
from mrsynth.datasets.scans import LEFT_OUT, warn

BIDS_EXTRAS = {"code", "derivatives", "sourcedata", "stimuli"}


def files_below(root: Path) -> Iterator[Path]:
    """In sorted order, each folder's files before its folders. Hidden files are left out, and broken links are not.

    Links to folders are followed, as datasets are often put together from them. Each link is followed once, and none
    that leads back up, so loops and lattices of links cost no time.
    """
    start = _real(root)
    waiting = [(root, start, frozenset([start, *start.parents]))]
    followed: set[Path] = set()
    while waiting:
        folder, real, above = waiting.pop()
        files, children = _entries(folder, is_root=folder is root)
        yield from files
        for child in reversed(children):
            place, target = real / child.name, _real(child)
            if target not in above and place not in followed:
                waiting.append((child, target, above | {target}))
            if target != place:
                followed.add(place)


def _entries(folder: Path, is_root: bool) -> tuple[list[Path], list[Path]]:
    """A folder's files and its folders."""
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError as error:
        if is_root:
            raise
        warn(LEFT_OUT, f"{describe(error)} It is left out.")
        return [], []
    children = list(filter(os.path.isdir, paths))  # unlike `Path.is_dir`, this raises for no link
    others = [child for child in children if child.name not in BIDS_EXTRAS]
    # The raw dataset is this folder, or lies beside the extras.
    if others != children and any(child.name.startswith("sub-") or any(child.glob("sub-*")) for child in others):
        children = others
    return [path for path in paths if os.path.isfile(path) or not os.path.exists(path)], children  # noqa: PTH110, PTH113


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
