"""The exceptions that users are meant to read, and the words for those of the system."""

import errno
from dataclasses import dataclass
from typing import Any

OUT_OF_MEMORY = "There is not enough memory. Close other programs, or crop the scan to the head."
# How ITK, torch and Python's threads word a failed allocation. Each raises a plain RuntimeError.
_ALLOCATION_FAILURES = (
    "Failed to allocate",
    "bad_alloc",
    "bad allocation",
    "allocate memory",
    "out of memory",
    "not enough memory",
    "start new thread",
)


@dataclass(frozen=True)
class Hint:
    """An option that is the way out. The command words it as a flag, and Python as a keyword.

    Attributes:
        option: The verb's keyword, such as "series".
        purpose: What it does, to follow "To", such as "choose one".
        value: What to give, if that is known. True for a switch.
    """

    option: str
    purpose: str
    value: Any = None

    def __str__(self) -> str:
        keyword = self.option if self.value is None else f"{self.option}={self.value!r}"
        return f"To {self.purpose}, pass `{keyword}`."


class MRSynthError(Exception):
    """A refusal. Its text is one or two plain lines that name the cause. An option that helps is in its `hint`."""

    def __init__(self, text: str = "", *, hint: Hint | None = None) -> None:
        super().__init__(text)
        self.hint = hint
        if hint:
            self.add_note(str(hint))  # a traceback shows it

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle without `__init__`, whose arguments differ among the subclasses."""
        return _restored, (type(self), self.args), self.__dict__


def _restored(kind: type[MRSynthError], args: tuple[Any, ...]) -> MRSynthError:
    return kind.__new__(kind, *args)


class WrongType(MRSynthError, TypeError):
    """An argument of one of the verbs is of a type that it does not take."""

    def __init__(self, name: str, value: object, wanted: str) -> None:
        super().__init__(f"`{name}` must be {wanted}, not {type(value).__name__}.")


class NeedsTorch(MRSynthError):
    """`what` cannot be done without PyTorch, which Slicer installs only on request."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} needs PyTorch, which is not installed.")


def is_refusal(error: BaseException) -> bool:
    """Whether the cause lies with the input or the computer, so that a traceback would help nobody."""
    link_loop = isinstance(error, RuntimeError) and "Symlink loop" in str(error)  # `Path.resolve`, before Python 3.13
    return isinstance(error, MRSynthError | OSError) or link_loop or is_out_of_memory(error)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return any(words in str(error) for words in _ALLOCATION_FAILURES)
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def describe(error: BaseException) -> str:
    """Word an error for a user. One that is no refusal is named by its type."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) if is_refusal(error) else f"{type(error).__name__}: {error}"


def cannot_write(path: object, error: OSError) -> MRSynthError:
    """The refusal for a failed write. pydicom wraps the system's error in another, and numpy drops it."""
    cause: BaseException | None = error
    while cause is not None and not getattr(cause, "strerror", None):
        cause = cause.__cause__
    reason = getattr(cause, "strerror", "the write was cut short. Check the disk's free space and your quota")
    return MRSynthError(f"Cannot write {path}: {reason}.")
