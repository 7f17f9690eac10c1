"""Answer requests, one at a time, until standard input closes."""

import faulthandler
import logging
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path

from mrsynth.core.errors import describe, is_out_of_memory, is_refusal
from mrsynth.core.notices import FailedCheck
from mrsynth.worker.messages import decode, encode

Send = Callable[[bytes], object]


def serve() -> None:
    # Messages get the real standard output to themselves: whatever a library prints goes to standard error.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    faulthandler.enable()

    def send(line: bytes) -> None:
        try:
            channel.write(line)
            channel.flush()
        except OSError:
            raise SystemExit from None  # Slicer has gone

    logger = logging.getLogger("mrsynth")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Notices(send))
    send(encode({"pid": os.getpid()}))
    for line in sys.stdin.buffer:
        send(_answer(line, send))
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _answer(line: bytes, send: Send) -> bytes:
    try:
        # Imported here, so that a broken package is reported like any other fault.
        from mrsynth.worker import images

        request = decode(line, images.load)
        module, _, function = request["task"].partition(".")
        task = getattr(import_module(f"mrsynth.worker.tasks.{module}"), function)
        result = task(**request["arguments"], progress=lambda share, step: send(encode({"share": share, "step": step})))
        return encode({"result": result}, partial(images.store, folder=Path(request["folder"])))
    except FailedCheck as error:
        return encode({"failed_check": str(error), "notices": [notice.to_dict() for notice in error.notices]})
    except Exception as error:
        if package := _failed_import(error):
            cause = f"The Python package {package} cannot be loaded ({error}). Reinstall it, then try again."
        elif is_out_of_memory(error):
            cause = describe(error)
        elif is_refusal(error):
            hint = getattr(error, "hint", None)
            return encode({"refusal": describe(error), "hint": hint and asdict(hint)})
        else:
            cause = f"Unexpected {type(error).__name__}: {error}"
        traceback.print_exc()
        return encode({"fault": cause})


def _failed_import(error: Exception) -> str | None:
    """The package that raised `error` while the engine imported it. A broken torch raises OSError, among others."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_name == "<module>" and package != "mrsynth":
            return package
    return error.name if isinstance(error, ImportError) else None


class _Notices(logging.Handler):
    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(encode({"notice": record.getMessage(), "level": record.levelno}))
