"""What several verbs share: common options, the wording of errors and warnings, and progress on standard error."""

import logging
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from mrsynth.core.devices import DEVICES
from mrsynth.core.errors import Hint, MRSynthError, describe
from mrsynth.core.notices import Notice
from mrsynth.core.progress import Progress

# The flags that are not named after their keyword.
FLAGS = {"further": "--with", "further_series": "--with-series", "start_from": "--from", "changes": "--set"}

Result = TypeVar("Result")


def call(verb: Callable[..., Result], options: Namespace, **instead: Any) -> Result:
    """Run a `verb` under a progress bar, with each option as the keyword of its name, or with that in `instead`."""
    with progress_bar() as progress:
        return verb(**vars(options) | instead, progress=progress)


def named(text: str) -> tuple[str, str]:
    """The type of an option that takes NAME=VALUE."""
    name, _, value = text.partition("=")
    if not (name.strip() and value):
        raise ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return name.strip(), value


def by_name(pairs: Iterable[tuple[str, str]], option: str) -> dict[str, str]:
    """The values of an `option` that is given once for each name."""
    values: dict[str, str] = {}
    for name, value in pairs:
        if name in values:
            raise MRSynthError(f"{option} has the same name twice: {name}. Give each its own.")
        values[name] = value
    return values


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", choices=DEVICES, help="default: CUDA if it works")


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def add_allow(parser: ArgumentParser) -> None:
    words = "go on past the check that a refusal names, and leave a warning on the result; may be repeated"
    parser.add_argument("--allow", action="append", default=[], metavar="CODE", help=words)
    parser.add_argument("--force", action="store_true", help="go on past every check, with the same warnings")


def error_line(error: BaseException) -> str:
    return with_hint(f"mrsynth: {describe(error)}", getattr(error, "hint", None))


def warning_line(warning: Notice) -> str:
    return with_hint(f"Warning: {warning}", getattr(warning, "hint", None))


def print_warnings(warnings: Iterable[Notice]) -> None:
    for warning in warnings:
        print(warning_line(warning), file=sys.stderr)


def with_hint(text: str, hint: Hint | None) -> str:
    if hint is None:
        return text
    separator = "\n" if "\n" in text else " "
    return f"{text}{separator}To {hint.purpose}, add {_as_flags(hint)}"


def _as_flags(hint: Hint) -> str:
    """No full stop follows, so that they can be copied."""
    flag = FLAGS.get(hint.option, "--" + hint.option.replace("_", "-"))
    if hint.value is None or hint.value is True:
        return flag
    if isinstance(hint.value, dict):
        values = [f"{name}={value}" for name, value in hint.value.items()]
    else:
        values = list(hint.value) if isinstance(hint.value, list | tuple) else [hint.value]
    return " ".join(f"{flag} {shlex.quote(str(value))}" for value in values)


class HintFormatter(logging.Formatter):
    """Words the hint of `log.warning(text, extra={"hint": hint})`."""

    def format(self, record: logging.LogRecord) -> str:
        return with_hint(super().format(record), getattr(record, "hint", None))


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
