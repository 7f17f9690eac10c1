"""The inputs of `synthesize` and `segment`: one scan, several, or a CSV file that lists them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError
from mrsynth.outputs import PathName, as_path
from mrsynth.volumes.files import LoadedScan, read_scan
from mrsynth.volumes.formats import header_of, is_volume_file

Listed: TypeAlias = Iterable[PathName | tuple[PathName, str | int | None]]
"""Paths, each alone or paired with the series to take from it."""

IMAGE_IN_MEMORY = Path("image")  # stands for the path of an input that has none
LIST_COLUMNS = {
    **dict.fromkeys(("input", "path", "file", "folder"), "input"),
    **dict.fromkeys(("series", "seriesnumber", "seriesuid", "seriesinstanceuid"), "series"),
}


@dataclass(frozen=True)
class Input:
    """A path that is yet to be read, or a checked image; and the number or UID of the series to take."""

    scan: Path | LoadedScan
    series: str | None = None

    @property
    def path(self) -> Path:
        return self.scan if isinstance(self.scan, Path) else IMAGE_IN_MEMORY


@dataclass(frozen=True)
class Inputs:
    """All that one call works through.

    Attributes:
        each: Without repeats.
        is_batch: They came as a list, even of one, so a failure stops none of the others.
        list_file: The file that lists them.
    """

    each: list[Input]
    is_batch: bool
    list_file: Path | None = None

    @classmethod
    def of(cls, inputs: object, series: str | None) -> "Inputs":
        """From a verb's arguments. The `series` holds for each input that names none of its own."""
        if isinstance(inputs, str | os.PathLike) and Path(inputs).suffix.lower() == ".csv":
            return cls(_distinct(_read_list(Path(inputs)), series), True, Path(inputs))
        # An image and an array can be iterated too.
        if isinstance(inputs, Iterable) and not (
            isinstance(inputs, str | bytes | sitk.Image) or hasattr(inputs, "ndim")
        ):
            return cls(_distinct(inputs, series), True)
        return cls([Input(as_scan(inputs, "inputs"), series)], False)


def as_scan(value: object, name: str) -> Path | LoadedScan:
    """The argument `name` as a path that is yet to be read, or as a checked image."""
    return header_of(as_path(value, name)) if isinstance(value, str | os.PathLike) else read_scan(value, name=name)


def _distinct(listed: Iterable[object], series: str | None) -> list[Input]:
    found: dict[tuple[str, str | None], Input] = {}
    for index, item in enumerate(listed):
        name, own = item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)
        path = header_of(as_path(name, f"inputs[{index}]"))
        one = Input(path, None if is_volume_file(path) else _series_name(own) or _series_name(series))
        found.setdefault((os.path.abspath(path), one.series), one)  # noqa: PTH100
    if not found:
        raise MRSynthError("There are no inputs.")
    return list(found.values())


def _series_name(value: object) -> str | None:
    """In a column with gaps, pandas makes 2.0 of 2, and NaN of a gap. A spreadsheet may make 5,1 of 5.1."""
    text = normalize("NFKC", str(value)).strip().replace(",", ".")
    return None if text in ("", "None", "nan") else re.sub(r"^(\d+)\.0+$", r"\1", text)


def _read_list(path: Path) -> Iterator[tuple[Path, str | None]]:
    """Each row's input, which may be relative to the list's folder, and its series."""
    from mrsynth.datasets.sheet import path_in, read_rows

    def column_of(heading: str) -> str:
        return LIST_COLUMNS.get("".join(filter(str.isalnum, heading.lower())), "")

    if not path.is_file():
        raise MRSynthError(f"The list {path} does not exist.")
    for line, row in read_rows(path, column_of, "input", lone=True).items():
        if "input" not in row:
            raise MRSynthError(f"{path}, line {line} names a series, but no input.")
        yield path_in(path.parent, row["input"]), row.get("series")
