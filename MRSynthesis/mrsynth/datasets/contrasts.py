"""The contrasts that a dataset is searched for."""

import re
from collections.abc import Iterable, Mapping
from functools import cache

from mrsynth.core.contrasts import Contrast, parse_contrast, parse_contrasts
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.contrast_names import PATTERNS, contrast_named, suits

LABELS = "labels"

Names = str | Iterable[str]
"""Contrasts, as "t1+t2" or as ("t1", "t2")."""


class Contrasts:
    """The contrasts that a dataset is searched for, and how their names are recognised.

    Args:
        sources, targets: A case is paired when it has all of these.
        patterns: Regular expressions by contrast. They come first, and replace built-in ones of the same name.
        extras: Further contrasts that are used where a subject has them, alone too. A label map is a scan if
            "labels" is among them, and otherwise a mask.
    """

    def __init__(
        self, sources: Names, targets: Names, patterns: Mapping[str, str] | None = None, extras: Names = ()
    ) -> None:
        self.sources, self.targets = _parsed(sources), _parsed(targets)
        if not (self.sources and self.targets):
            raise MRSynthError("Give at least one source and one target.")
        if both := [name for name in self.sources if name in self.targets]:
            raise MRSynthError(f"The source and the target are both {both[0]}. Give two different contrasts.")
        self.wanted = self.sources + self.targets
        self.used = tuple(dict.fromkeys(self.wanted + _parsed(extras)))
        self._own = {parse_contrast(name): _compiled(name, pattern) for name, pattern in (patterns or {}).items()}
        self.patterned = {*self._own, *PATTERNS}
        self.names = {*self.used, *self.patterned}
        self.of = cache(self._of)

    def _of(self, name: str, modality: str = "") -> str:
        """The contrast that a file name or a series description stands for; empty if none."""
        if (exact := name.strip().lower()) in self.names and suits(exact, modality):
            return exact
        words = f"{'CT' if modality == 'CT' else ''} {name}".replace("_", " ").strip()
        for contrast, pattern in self._own.items():
            if suits(contrast, modality) and (pattern.search(name) or pattern.search(words)):
                return contrast
        return contrast_named(name, modality, without=self._own)


def _parsed(names: Names) -> tuple[Contrast, ...]:
    text = names if isinstance(names, str) else "+".join(names)
    return parse_contrasts(text) if text else ()


def _compiled(name: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise MRSynthError(f"The pattern for {name} is not a regular expression: {error}.") from error
