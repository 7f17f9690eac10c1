"""Long work in Slicer's process is written as a generator, so that it reads from top to bottom and never blocks.

A bare `yield` lets the event loop turn. `answer = yield Request(...)` waits for the worker, and raises its refusals.
Cancelling raises `Cancelled` at the `yield`, once the worker has ended.
"""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mrsynth.core.errors import MRSynthError

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """A function of `mrsynth.worker.tasks`. Volumes in its answer are written to `folder`."""

    task: str
    arguments: dict[str, Any]
    folder: Path = Path()


Steps = Generator[Request | None, Any, T]


class Cancelled(MRSynthError):
    """The job was cancelled; the text says by what."""
