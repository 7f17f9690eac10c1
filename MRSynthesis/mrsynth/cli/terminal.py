"""What several verbs share: the device and overwrite options, and progress on standard error."""

from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager

from mrsynth.core.progress import Progress


def add_device(parser: ArgumentParser) -> None:
    choices = ("auto", "cpu", "cuda", "mps")  # those of `mrsynth.core.devices`, which would import torch
    parser.add_argument("--device", default="auto", choices=choices, help="default: CUDA if it works")


def add_overwrite(parser: ArgumentParser) -> None:
    words = "replace what is at the output even if it is not an earlier result of the same kind"
    parser.add_argument("--overwrite", action="store_true", help=words)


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
