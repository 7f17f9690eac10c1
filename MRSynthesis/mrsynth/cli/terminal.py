"""Progress on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from mrsynth.progress import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar with the time left, drawn only on a terminal."""
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {remaining}"
    with tqdm(total=1, leave=False, disable=None, bar_format=layout) as bar, logging_redirect_tqdm():

        def show(share: float, step: str) -> None:
            bar.set_description_str(step, refresh=False)
            bar.update(min(share, 1) - bar.n)

        yield show
