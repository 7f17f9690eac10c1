"""The former spelling of kinds of output, until its last users have moved to `mrsynth.outputs.Folder`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mrsynth.outputs import Folder


def Kind(name: str, is_ours: Callable[[Path], bool], entries: tuple[str, ...] = (), finish: Any = None) -> Any:
    return Folder(name, entries, is_ours) if entries else name


def sealed_kind(name: str) -> str:
    return name


def csv_kind(name: str, is_header: Callable[[list[str]], bool]) -> str:
    return name
