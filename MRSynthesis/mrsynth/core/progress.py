"""How long work reports back."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the share done, 0 to 1, and a few words on the current step."""


def silent(share: float, step: str) -> None:
    """Report nothing."""


def part(progress: Progress, start: float, end: float) -> Progress:
    """Map a step's own 0 to 1 onto `start` to `end` of the whole."""
    return lambda share, step: progress(start + share * (end - start), step)
