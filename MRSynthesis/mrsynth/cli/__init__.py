"""The `mrsynth` command. Each verb is a module with `add_arguments` and `run`, which imports the engine late.

An option is stored under the name of the Python verb's keyword, so that `terminal.call` can pass it on.
"""

import argparse
import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from mrsynth import __version__
from mrsynth.cli.terminal import HintFormatter, error_line
from mrsynth.core.errors import is_refusal

VERBS = ("demo", "synthesize", "segment", "convert", "register", "evaluate", "compare", "prepare", "train", "models")


def build_parser(names: Sequence[str] = VERBS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mrsynth",
        description="Synthetic MR from head CT, and one contrast from others. Research use only.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        verb = import_module(f"mrsynth.cli.{name}")
        verb_parser = verbs.add_parser(name, help=verb.__doc__, description=verb.__doc__)
        verb.add_arguments(verb_parser)
        verb_parser.set_defaults(run=verb.run)
    return parser


def start() -> int:
    """Run as a process of its own. Sweeping objects at the start, and freeing them at exit, is lost time."""
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin, and take cores from ours
    status = None

    @atexit.register  # first, so that it runs after the handlers of all libraries that are imported later
    def leave() -> None:
        if status == 0:
            with suppress(OSError):  # the usual exit reports a stream that cannot be written
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(0)

    status = main()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = build_parser([verb for verb in VERBS if verb in arguments[:1]] or VERBS).parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a piped Windows console cannot encode every subject's name
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(HintFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("mrsynth").setLevel(logging.INFO)
    # Unwind on termination, or a closed terminal, as on Ctrl-C, so that partial files are removed.
    for name in ("SIGTERM", "SIGHUP"):  # Windows has no SIGHUP, and nohup asks that it be ignored
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        return vars(options).pop("run")(options) or 0
    except Exception as error:
        if not is_refusal(error):
            raise
        print(error_line(error), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mrsynth: Cancelled.", file=sys.stderr)
        return 130
