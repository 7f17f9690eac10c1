"""What is wrong or doubtful about an input or a result. Needs only the standard library.

A check returns notices and raises nothing. Whoever makes the result passes them through `enforce`, and keeps what
that returns as the result's warnings. A code is a few words joined by hyphens, and stands beside its check.
"""

from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Any, Self

from mrsynth.core.errors import Hint, MRSynthError, WrongType

CAUTION = "Research use only. A synthetic image can miss findings and invent others. Read it beside its source."
"""What every reader of a synthetic image is told."""

ALL = "all"
"""In place of a code, this allows every fault."""


class Severity(StrEnum):
    WARNING = "warning"  # the work goes on
    FAULT = "fault"  # the work is refused, unless the code is allowed
    FORCED = "forced"  # a fault that was allowed


class Notice(str):
    """A text for people, with a code for programs. The text names no option, file or patient: it goes into results.

    Attributes:
        code: Such as "two-patients". Empty in the results of release 0.3.0 and earlier.
        severity: Whether it stops the work.
        hint: The option that would settle the matter.
    """

    code: str
    severity: Severity
    hint: Hint | None

    def __new__(cls, code: str, text: str, severity: Severity = Severity.WARNING, hint: Hint | None = None) -> Self:
        notice = super().__new__(cls, text)
        notice.code, notice.severity, notice.hint = code, Severity(severity), hint
        return notice

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.code, self.text

    @property
    def text(self) -> str:
        return str(self)

    def prefixed(self, words: str) -> "Notice":
        return Notice(self.code, words + self, self.severity, self.hint)

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "text": self.text, "severity": self.severity.value}

    @classmethod
    def from_dict(cls, fields: dict[str, str]) -> Self:
        return cls(fields["code"], fields["text"], Severity(fields["severity"]))


class FailedCheck(MRSynthError):
    """An input seems to be the wrong one. Allowing the `codes`, or forcing, goes on with it."""

    def __init__(self, faults: Iterable[Notice]) -> None:
        self.notices = tuple(faults)
        self.codes = tuple(dict.fromkeys(notice.code for notice in self.notices))
        super().__init__("\n".join(self.notices), hint=Hint("allow", "go on anyway", list(self.codes)))


def fault(code: str, text: str) -> Notice:
    return Notice(code, text, Severity.FAULT)


def allowed_codes(allow: str | Iterable[str] = (), force: bool = False) -> tuple[str, ...]:
    """A verb's `allow` and `force` as one value, which is all that the code below the verbs takes."""
    codes = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    if not all(isinstance(code, str) for code in codes):
        raise WrongType("allow", allow, "a code, or a list of codes")
    return (ALL,) if force or ALL in codes else tuple(sorted(set(codes)))


def enforce(notices: Iterable[Notice], allow: Collection[str] = ()) -> tuple[Notice, ...]:
    """The warnings that stay on the result, allowed faults first. Any other fault raises `FailedCheck`."""
    notices = list(notices)
    faults = [notice for notice in notices if notice.severity is Severity.FAULT]
    if refused := [notice for notice in faults if notice.code not in allow and ALL not in allow]:
        raise FailedCheck(refused)
    forced = [Notice(notice.code, f"Forced: {notice}", Severity.FORCED) for notice in faults]
    return (*forced, *(notice for notice in notices if notice.severity is not Severity.FAULT))
