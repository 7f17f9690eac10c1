"""The table of a batch's volumes."""

from collections.abc import Sequence
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.structures import LABEL_NAMES, TOTALS
from mrsynth.outputs import Outputs
from mrsynth.outputs.atomic import write_text
from mrsynth.reporting.tables import csv_text
from mrsynth.synthesis.batch import Outcome
from mrsynth.synthesis.result import PARTIAL_BRAIN
from mrsynth.volumes.formats import is_volume_file

MEASURES = (*TOTALS, *LABEL_NAMES.values())
HEADER = ["input", "estimated_by", "coverage", "warnings", *(f"{name.replace(' ', '_')}_ml" for name in MEASURES)]
ESTIMATED_BY = "MRSynthesis model"


class VolumeTable:
    """A CSV file at `path`, with a row for each of the `inputs` that has labels. Make it before the work.

    Without `overwrite`, it replaces only a table of its own from which no row would be lost.
    """

    def __init__(self, path: Path, inputs: Sequence[object], overwrite: bool) -> None:
        if is_volume_file(path):
            raise MRSynthError(f"The volumes are a table, so give a .csv file and not {path}.")
        self.path, self.inputs, self.overwrite = path, inputs, overwrite
        self._outputs(self._lines()[:1] == csv_text(HEADER, []).encode().splitlines())

    def write(self, outcomes: Sequence[Outcome]) -> None:
        text = csv_text(HEADER, [_row(outcome) for outcome in outcomes if outcome.volumes])
        with self._outputs({*self._lines()} <= {*text.encode().splitlines()}).writing() as draft:
            write_text(draft(self.path), text)

    def _outputs(self, is_own: bool) -> Outputs:
        return Outputs([(self.path, "table of volumes")], inputs=self.inputs, overwrite=self.overwrite or is_own)

    def _lines(self) -> list[bytes]:
        return self.path.read_bytes().splitlines() if self.path.is_file() else []


def _row(outcome: Outcome) -> list[object]:
    codes = [warning.code for warning in outcome.warnings]
    coverage = "partial" if PARTIAL_BRAIN.code in codes else "whole"
    return [outcome.source, ESTIMATED_BY, coverage, " ".join(codes), *map(outcome.volumes.get, MEASURES)]
