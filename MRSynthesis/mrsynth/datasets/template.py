"""A path template, such as "{subject}_{visit}/{contrast}", and the ways in which a path fits it."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.formats import volume_suffix

FIELDS = ("{subject}", "{visit}", "{contrast}", "{site}", "{split}")
ANY_TEXT, ANY_FOLDERS = "*", "**/"
MOST_OPEN_PARTS = 12  # fields, stars and brackets; each multiplies the ways in which a path can be cut
_DIGIT_MEETS_LETTER = re.compile(r"(?<=\d)(?=[^\W\d_])|(?<=[^\W\d_])(?=\d)")  # parts two fields, as in p001a

Token = str | re.Pattern[str]  # a field or a wildcard, or else literal text
Fields = tuple[tuple[str, str], ...]  # each field or wildcard, with its text


class Template:
    """A template covers the start of a path. What lies below it describes the scan, as a last `{contrast}` does.

    Args:
        text: Fields, literal text, `*` for any text in one name, `**` for any folders, and `[...]` round optional text.
        loose: An underscore stands for any hyphens, underscores, spaces and dots.
    """

    def __init__(self, text: str, loose: bool = False) -> None:
        self.text = text
        text = re.sub(r"^(\./)+|/(\*[^/*{]*)?$", "", text.strip().replace("\\", "/"))
        text = text[: len(text) - len(volume_suffix(Path(text)))]
        pieces = re.split(r"\[([^\[\]]*)\]", re.sub(r"(^|(?<=/))\{contrast\}/$", "", f"{text}/"))
        if len(re.findall(r"[{*\[]", text)) > MOST_OPEN_PARTS:
            raise MRSynthError(f"The layout '{self.text}' has more than {MOST_OPEN_PARTS} fields, stars and brackets.")
        choices = [(piece, "") if place % 2 else (piece,) for place, piece in enumerate(pieces)]
        self._variants = [list(self._tokens("".join(choice), loose)) for choice in product(*choices)]

    def cuts(self, parts: Sequence[str]) -> Iterator[tuple[Fields, tuple[str, ...]]]:
        """Each way in which a path fits: the fields' texts, and the parts that lie below the template."""
        path = "".join(f"{part}/" for part in parts)
        for tokens in self._variants:
            for fields, end in _matches(tokens, path, 0):
                yield fields, tuple(path[end:].split("/")[:-1])

    def _tokens(self, text: str, loose: bool) -> Iterator[Token]:
        previous = ""
        for piece in filter(None, re.split(r"(\{\w*\}|\*\*/|\*)", text)):
            if piece in FIELDS and previous in FIELDS:
                yield _DIGIT_MEETS_LETTER
            previous = piece
            if piece in (*FIELDS, ANY_TEXT, ANY_FOLDERS):
                yield piece
            elif re.search(r"[{}\[\]]", piece):
                raise MRSynthError(f"The layout '{self.text}' has '{piece}'. Its fields are {', '.join(FIELDS)}.")
            else:
                yield re.compile(re.escape(piece).replace("_", "[-_ .]+" if loose else "_"))


def _matches(tokens: Sequence[Token], path: str, start: int) -> Iterator[tuple[Fields, int]]:
    if not tokens:
        yield (), start
    elif isinstance(token := tokens[0], re.Pattern):
        if match := token.match(path, start):
            yield from _matches(tokens[1:], path, match.end())
    else:
        if token == ANY_FOLDERS:
            ends = [start, *(place + 1 for place in range(start, len(path)) if path[place] == "/")]
        else:
            ends = list(range(start if token == ANY_TEXT else start + 1, path.find("/", start) + 1))
        for end in ends:
            for fields, last in _matches(tokens[1:], path, end):
                yield ((token, path[start:end]), *fields), last
