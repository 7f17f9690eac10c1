"""A batch's table and contact sheet.

Both are written from a record in a hidden folder beside them: the rows, their pictures, and a hash of each file as it
was left. So a batch goes on after a kill, several batches can share one table, and a table that was edited is kept.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.structures import LABEL_NAMES, TOTALS
from mrsynth.outputs import Outputs
from mrsynth.outputs.atomic import atomic_path, turn_in
from mrsynth.reporting.tables import csv_text
from mrsynth.synthesis.contact_sheet import Card, sheet_page
from mrsynth.synthesis.inputs import Input
from mrsynth.synthesis.outcome import Outcome
from mrsynth.synthesis.result import PARTIAL_BRAIN

COLUMNS = ("case", "input", "series", "status", "warnings", "error", "result", "made_by")
MEASURES = (*TOTALS, *LABEL_NAMES.values())
ROWS, DIGESTS = "rows.json", "digests.json"
CASES_A_PAGE = 200  # about 5 MB for each row of pictures, which any browser opens at once
MOST_SAVES = 200  # the table is written whole, so that of a long batch is saved less often than after each input


@dataclass(frozen=True)
class Row:
    """One input. "earlier" is the status of a result that was kept when a later attempt at its input failed."""

    place: str  # the input's path from the table's folder, which does not depend on where the command is run
    asked: str  # the series that was asked for
    input: str  # as it was given
    series: str = ""
    status: Literal["waiting", "done", "failed", "earlier"] = "waiting"
    codes: list[str] = field(default_factory=list)
    error: str = ""
    result: str = ""  # from the table's folder
    made_by: str = ""
    volumes: dict[str, float] = field(default_factory=dict)
    case: int = 0  # from 1. It stays the same while the table grows

    @property
    def is_measured(self) -> bool:
        return self.status in ("done", "earlier")

    @property
    def page(self) -> int:
        return (self.case - 1) // CASES_A_PAGE

    @property
    def picture_name(self) -> str:
        return _digest(ascii((self.place, self.asked)).encode())[:24] + ".jpg"

    def cells(self) -> list[object]:
        """Those of the `COLUMNS`, of the coverage and of the `MEASURES`."""
        coverage = ("partial" if PARTIAL_BRAIN.code in self.codes else "whole") if self.volumes else ""
        texts = (self.input, self.series, self.status, " ".join(self.codes), self.error, self.result, self.made_by)
        return [self.case, *texts, coverage, *map(self.volumes.get, MEASURES)]


class BatchTable:
    """The CSV file at `path` and the contact sheet beside it. Make it before the work, so that it can refuse them.

    Args:
        path: The rows of other inputs that an earlier batch left in it stay.
        inputs: The files that are read.
        made_by: What the table says of this batch's results.
        has_volumes: Whether it has their columns.
        names: Show the inputs' paths on the sheet. They may name patients, so otherwise it has only case numbers.
        overwrite: Start anew, whatever is there.
    """

    def __init__(
        self, path: Path, inputs: Sequence[Path], made_by: str, *, has_volumes: bool, names: bool, overwrite: bool
    ) -> None:
        if path.suffix.lower() != ".csv":
            raise MRSynthError(f"The volumes are a table, so give a .csv file and not {path}.")
        self.path, self.sheet, self._folder = path, path.with_suffix(".html"), path.with_name(f".{path.name}.record")
        self._made_by, self._has_volumes, self._names, self._overwrite = made_by, has_volumes, names, overwrite
        self._unsaved: list[tuple[Row, bytes]] = []
        self._rows: list[Row] = []  # as they were last saved
        self._stale: set[int] = set()  # the pages that do not show them yet
        Outputs([(path, "table"), (self.sheet, "contact sheet")], inputs=inputs, overwrite=True)
        with turn_in(self._folder) if self._folder.is_dir() else nullcontext():
            for file in () if overwrite else self._files():
                self._own_digest(file)

    def expect(self, inputs: Iterable[Input]) -> None:
        """Give each input its row at once, so that the table of a batch that was stopped shows what is missing."""
        self._unsaved += [(self._row(one), b"") for one in inputs]
        self.save()

    def note(self, given: Input, outcome: Outcome, picture: bytes) -> None:
        """Fill in an input's row."""
        row = replace(
            self._row(given),
            series=outcome.series,
            codes=list(dict.fromkeys([*outcome.failed_checks, *(one.code for one in outcome.warnings)])),
            status="failed",
            error=" ".join(outcome.error.split()),
        )
        if outcome.output:
            result, volumes = self._place(outcome.output), dict(outcome.volumes)
            row = replace(row, status="done", result=result, made_by=self._made_by, volumes=volumes)
        self._unsaved.append((row, picture))
        if len(self._unsaved) > len(self._rows) // MOST_SAVES:
            with suppress(MRSynthError, OSError):  # a spreadsheet may hold the table open. The last save will say so
                self.save()

    def save(self) -> None:
        """Bring the record up to date, and then the table and the pages that show what has changed."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with turn_in(self._folder):
            rows = [Row(**row) for row in self._load(ROWS, [])]
            if is_first := not self._rows:
                rows = [] if self._overwrite else list(filter(self._still_holds, rows))
            self._rows, changed = _merged(rows, [row for row, _ in self._unsaved])
            for row, picture in self._unsaved:
                if picture:
                    _write(self._folder / row.picture_name, picture)
            _write(self._folder / ROWS, json.dumps(list(map(vars, self._rows))).encode())
            pages = sorted({0} | {row.page for row in self._rows})
            self._unsaved = []
            self._stale |= set(pages) if is_first else changed
            if is_first:
                self._sweep(pages)
            self._publish(self.path, self._table(), is_first)
            for page, following in zip(pages, [*pages[1:], None], strict=True):
                if page in self._stale:
                    self._publish(self._page_path(page), self._page(page, following), is_first)
                    self._stale.remove(page)

    def _row(self, given: Input) -> Row:
        return Row(self._place(given.path), given.series or "", str(given.path), given.series or "")

    def _place(self, path: Path) -> str:
        try:
            return os.path.relpath(Path(os.path.realpath(path.parent), path.name), os.path.realpath(self.path.parent))
        except ValueError:  # on another of Windows' drives
            return str(path.absolute())

    def _still_holds(self, row: Row) -> bool:
        """A measured row goes only when its result and the table are both deleted; another, when its input is gone."""
        if row.is_measured:
            return self.path.exists() or bool(row.result and os.path.lexists(self.path.parent / row.result))
        return os.path.lexists(self.path.parent / row.place)

    def _table(self) -> str:
        header = list(COLUMNS)
        if self._has_volumes:
            header += ["coverage", *(f"{name.replace(' ', '_')}_ml" for name in MEASURES)]
        return csv_text(header, (row.cells()[: len(header)] for row in self._rows))

    def _page_path(self, page: int) -> Path:
        return self.sheet.with_suffix(f".{page + 1}.html") if page else self.sheet

    def _page(self, page: int, following: int | None) -> str:
        cards = []
        for row in (row for row in self._rows if row.page == page):
            facts = [row.input] if self._names else []
            facts += [f"{name} {row.volumes[name]:.0f} ml" for name in TOTALS if name in row.volumes]
            file = self._folder / row.picture_name
            picture = file.read_bytes() if row.is_measured and file.is_file() else b""
            cards.append(Card(row.case, row.status, row.codes, facts, picture))
        return sheet_page(cards, None if following is None else self._page_path(following).name)

    def _load(self, name: str, default: Any) -> Any:
        try:
            return json.loads((self._folder / name).read_bytes())
        except (FileNotFoundError, ValueError):  # then no file passes for ours, so none is lost
            return default

    def _files(self) -> set[Path]:
        """Those that this table has had."""
        return {self.path, self.sheet, *map(self._page_path, range(len(self._load(DIGESTS, {})) - 1))}

    def _own_digest(self, path: Path) -> list[str]:
        """The hash of the file at `path`, if there is one. It is refused unless a batch left it just so."""
        if not path.is_file() or not (content := path.read_bytes()):
            return []
        if (digest := _digest(content)) not in self._load(DIGESTS, {}).get(path.name, []):
            text = f"{path} exists, and is not as a batch left it. Rename it, and repeat the command to get a new one."
            raise MRSynthError(text, hint=Hint("overwrite", "replace it, and every result too", True))
        return [digest]

    def _publish(self, path: Path, text: str, is_first: bool) -> None:
        """Record the old hash and the new one first, so that the file is known after a kill at any moment."""
        content = text.encode(errors="backslashreplace")  # a file's name need not be valid Unicode
        old, new = [] if is_first and self._overwrite else self._own_digest(path), _digest(content)
        if new not in old:
            _write(self._folder / DIGESTS, json.dumps(self._load(DIGESTS, {}) | {path.name: [new, *old]}).encode())
            with Outputs([(path, "table")], overwrite=True).writing() as draft:
                draft(path).write_bytes(content)

    def _sweep(self, pages: list[int]) -> None:
        """Delete the pictures and the pages of rows that are gone."""
        for picture in {*self._folder.glob("*.jpg")} - {self._folder / row.picture_name for row in self._rows}:
            picture.unlink()
        for file in self._files() - {self.path, *map(self._page_path, pages)}:
            with suppress(MRSynthError):  # it was edited, so it is the user's
                if self._own_digest(file):
                    file.unlink()


def _merged(rows: list[Row], news: list[Row]) -> tuple[list[Row], set[int]]:
    """The `rows` with the `news` in their places or after them, and the pages that this changes."""
    by_input = {(row.place, row.asked): row for row in rows}
    by_result = {row.result: key for key, row in by_input.items() if row.result}
    # An input that failed for want of a series keeps its number when one is named.
    failed, keys = defaultdict(list), {(row.place, row.asked) for row in news}
    for key, row in by_input.items():
        if row.status == "failed" and key not in keys:
            failed[row.place].append(key)
    last, changed = max((row.case for row in rows), default=0), set()
    for new in news:
        key = new.place, new.asked
        old = by_input.pop(failed[new.place].pop() if key not in by_input and failed[new.place] else key, None)
        if (owner := by_result.get(new.result)) in by_input:  # the file is this input's now
            rival = by_input.pop(owner)
            changed.add(rival.page)
            if rival.place != new.place and rival.volumes != new.volumes:  # another scan, and not this one moved
                by_input[owner] = replace(rival, result="")
        if old and old.is_measured and not new.is_measured:
            new = replace(old, status="earlier", error=new.error) if new.error else old
        last += old is None
        by_input[key] = replace(new, case=old.case if old else last)
        changed.add(by_input[key].page)
    return sorted(by_input.values(), key=lambda row: row.case), changed


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(path: Path, content: bytes) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(content)
