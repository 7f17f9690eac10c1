"""Share work on slices among the processor's cores. numpy, ITK and ONNX Runtime let other threads run meanwhile."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from mrsynth.core.devices import cpu_threads

CHUNK = 4  # slices at a time, which keeps temporaries in the processor's cache

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = 0
) -> Generator[Result, None, None]:
    """Like `map`, on so many `threads`, or all. Closing the iterator drops the work that has not begun."""
    items = list(items)
    if (threads := min(threads or cpu_threads(), len(items))) < 2:  # in this thread, Ctrl-C takes effect at once
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def chunks(count: int, size: int = CHUNK) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def by_chunks(make: Callable[[slice], np.ndarray], result: np.ndarray) -> np.ndarray:
    """Fill `result`, which is (..., slice, row, column), with what `make` gives for each few of its slices."""

    def fill(chunk: slice) -> None:
        result[..., chunk, :, :] = make(chunk)

    list(in_threads(fill, chunks(result.shape[-3])))
    return result
