"""Taking a reader study that `blinding` has prepared. Needs only numpy, so Slicer's own process can import it.

The folder holds study.json, one array of grey levels for each trial, key.json, which says what is synthetic, and one
file of answers for each reader.
"""

import hashlib
import json
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mrsynth.atomic import write_text
from mrsynth.errors import MRSynthError
from mrsynth.tables import Table

FORMAT_VERSION = 1
STUDY, KEY = "study.json", "key.json"
DETECTION, RATING = "detection", "rating"
ACQUIRED, SYNTHETIC = "acquired", "synthetic"
STRUCTURES = (
    "hippocampus",
    "caudate",
    "grey matter",
    "white matter",
    "ventricle",
    "corpus callosum",
    "falx cerebri",
    "overall",
)
PANELS = {DETECTION: ("source", "unknown"), RATING: ("source", ACQUIRED, SYNTHETIC)}


@dataclass(frozen=True)
class Trial:
    number: int  # from 1
    kind: str  # DETECTION or RATING
    images: dict[str, np.ndarray]  # uint8, by the names in PANELS; rows run posterior, columns left. Show 0 to 255
    pixel_mm: float


class Study:
    """One reader's way through a study. Opening it again resumes at the first trial without an answer."""

    def __init__(self, folder: str | Path, reader: str = "reader 1") -> None:
        self.folder, self.reader = Path(folder), " ".join(reader.split())
        if not (self.folder / STUDY).is_file():
            raise MRSynthError(f"{folder} is not a reader study: it has no {STUDY}.")
        self._trials = _read(self.folder / STUDY, "trials")["trials"]
        # A name is never a file name, and neither its case nor its spacing makes another reader.
        digest = hashlib.sha256(self.reader.casefold().encode()).hexdigest()[:12]
        self._answer_file = self.folder / f"answers-{digest}.json"

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def answered(self) -> int:
        return len(self._answers())

    def current(self) -> Trial | None:
        """The next trial; None once all are answered."""
        if (index := self.answered) >= len(self):
            return None
        kind, path = self._trials[index]["kind"], image_path(self.folder, index + 1)
        try:
            images = dict(zip(PANELS[kind], np.load(path), strict=True))
        except (OSError, ValueError, EOFError) as error:
            raise MRSynthError(f"{path} is missing or damaged. Copy the study again.") from error
        return Trial(index + 1, kind, images, self._trials[index]["pixel_mm"])

    def answer(self, trial: Trial, answer: str | Mapping[str, int | None]) -> None:
        """Save ACQUIRED or SYNTHETIC; or for a rating, 1 to 10 by structure, leaving out those not on the slice."""
        answers = self._answers()
        if trial.number != len(answers) + 1:
            raise MRSynthError(f"Trial {trial.number} is not the next one for this reader. Open the study again.")
        if trial.kind == DETECTION and answer not in (ACQUIRED, SYNTHETIC):
            raise MRSynthError(f"The answer is '{ACQUIRED}' or '{SYNTHETIC}'.")
        answers.append(answer if trial.kind == DETECTION else _ratings(answer))
        write_text(self._answer_file, json.dumps({"format": FORMAT_VERSION, "reader": self.reader, "answers": answers}))

    def summary(self) -> Table:
        """Accuracy with its 95 % interval, and mean ratings.

        A reader counts only after the last detection trial: a running score would give the answers away.
        """
        shown = _read(self.folder / KEY, "trials")["trials"]
        detections = sum(trial["kind"] == DETECTION for trial in self._trials)
        files = (_read(path, "reader", "answers") for path in self.folder.glob("answers-*.json"))
        readers = {file["reader"]: file["answers"] for file in files if len(file["answers"]) >= detections}
        groups = [(name, [readers[name]]) for name in sorted(readers)]
        if len(readers) > 1:
            groups.append(("all readers", list(readers.values())))
        rows: list[list[object]] = []
        for name, sheets in groups:
            given = [(key["model"], answer) for sheet in sheets for key, answer in zip(shown, sheet, strict=False)]
            rows += [[name, *row] for row in (*_accuracy_rows(given), *_rating_rows(given))]
        return ["Reader", "Images", "Measure", "Answers", "Mean", "95 % from", "95 % to", "SD"], rows

    def _answers(self) -> list[Any]:
        return _read(self._answer_file, "answers")["answers"] if self._answer_file.exists() else []


def image_path(folder: Path, number: int) -> Path:
    return folder / f"trial-{number:04}.npy"


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95 % score interval of a proportion."""
    z = statistics.NormalDist().inv_cdf(0.975)
    middle, half = right + z**2 / 2, z * math.sqrt(right * (count - right) / count + z**2 / 4)
    return max(0.0, (middle - half) / (count + z**2)), min(1.0, (middle + half) / (count + z**2))


def _accuracy_rows(given: list[tuple[str | None, Any]]) -> list[list[object]]:
    """`given` pairs the model behind each trial, None for an acquired image, with the answer."""
    marks = [(model, (answer == ACQUIRED) == (model is None)) for model, answer in given if isinstance(answer, str)]
    groups = [("all", [right for _, right in marks])]
    for model in (None, *sorted({model for model, _ in marks if model is not None})):
        groups.append((ACQUIRED if model is None else model, [right for shown, right in marks if shown == model]))
    return [
        [name, "accuracy", len(group), statistics.fmean(group), *wilson_interval(sum(group), len(group)), None]
        for name, group in groups
        if group
    ]


def _rating_rows(given: list[tuple[str | None, Any]]) -> list[list[object]]:
    sheets = [(str(model), answer) for model, answer in given if isinstance(answer, dict)]
    rows: list[list[object]] = []
    for model in sorted({model for model, _ in sheets}):
        for structure in STRUCTURES:
            if scores := [sheet[structure] for shown, sheet in sheets if shown == model and structure in sheet]:
                spread = statistics.stdev(scores) if len(scores) > 1 else None
                rows.append([model, structure, len(scores), statistics.fmean(scores), None, None, spread])
    return rows


def _ratings(answer: str | Mapping[str, int | None]) -> dict[str, int]:
    scores = {} if isinstance(answer, str) else {name: score for name, score in answer.items() if score is not None}
    if "overall" not in scores or any(name not in STRUCTURES or scores[name] not in range(1, 11) for name in scores):
        raise MRSynthError(f"Rate 'overall' from 1 to 10, and any of: {', '.join(STRUCTURES[:-1])}.")
    return {name: int(score) for name, score in scores.items()}


def _read(path: Path, *names: str) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT_VERSION:
            raise MRSynthError(f"{path} has study format {fields['format']}, which is newer. Update MRSynthesis.")
        return {name: fields[name] for name in names}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MRSynthError(f"{path} is missing or damaged. Copy it again; nothing was changed.") from error
