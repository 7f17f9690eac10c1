"""Taking a reader study that `blinding` has prepared. Slicer's own process can import this.

The readers' folder holds study.json, one array of grey levels for each trial, and one file of answers for each reader.
The key, which says what is synthetic, lies outside it.
"""

import hashlib
import json
import os
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation.study.intervals import Answer, accuracy_interval, rating_interval
from mrsynth.outputs import Folder
from mrsynth.outputs.atomic import turn_in, write_text
from mrsynth.reporting.tables import Table

FORMAT_VERSION = 1
STUDY, ANSWERS = "study.json", "answers-*.json"
INNER_KEY = "key.json"  # until release 0.3.0, the key lay in the folder
NOTICE = "Some of these images are SYNTHETIC; the study's key says which. Research use only."
LOWEST_RATING, HIGHEST_RATING = 1, 10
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


# Answers belong to their trials, so they go when a study is overwritten.
READER_STUDY = Folder("reader study", (STUDY, INNER_KEY, ANSWERS, "trial-*.npy", "summary.csv"))


@dataclass(frozen=True)
class Trial:
    """What a reader is shown at one time."""

    number: int  # from 1
    kind: str  # DETECTION or RATING
    images: dict[str, np.ndarray]  # uint8, by the names in PANELS; rows run posterior, columns left. Show 0 to 255
    pixel_mm: float


class Study:
    """One reader's way through a study. Opening it again resumes at the first trial without an answer.

    Args:
        folder: As `blinding.prepare_study` wrote it.
        reader: A name. Its case, spacing and Unicode form do not make another reader.
        key: The key's file, if it is no longer beside the folder. Only the summary needs it.
    """

    def __init__(self, folder: str | Path, reader: str = "reader 1", key: str | Path | None = None) -> None:
        self.folder, self.reader = Path(folder), " ".join(reader.split())
        if not (self.folder / STUDY).is_file():
            raise MRSynthError(f"{folder} is not a reader study: it has no {STUDY}.")
        self.key = Path(key or (inner if (inner := self.folder / INNER_KEY).exists() else key_path(self.folder)))
        self._study = _read(self.folder / STUDY, "trials")
        self._trials = self._study["trials"]
        # A name is never a file name. Files that 0.2.0 wrote are named by one spelling, so they are found by content.
        name = _reader_key(self.reader)
        own = self.folder / f"answers-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}.json"
        self._answer_file = _answer_files(self.folder, skip_damaged=True).get(name, own)

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def answered(self) -> int:
        """The number of trials that this reader has answered."""
        return len(self._answers())

    @property
    def has_key(self) -> bool:
        """Whether the key is at hand. On a reader's computer it should not be."""
        return self.key.is_file()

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
        if trial.kind == DETECTION and answer not in (ACQUIRED, SYNTHETIC):
            raise MRSynthError(f"The answer is '{ACQUIRED}' or '{SYNTHETIC}'.")
        checked = answer if trial.kind == DETECTION else _ratings(answer)
        with turn_in(self.folder):
            answers = self._answers()
            if trial.number != len(answers) + 1:
                raise MRSynthError(f"Trial {trial.number} is not the next one for this reader. Open the study again.")
            if not _is_same_trial(trial, self.current()):
                raise MRSynthError(f"{self.folder} holds another study by now. Open it again.")
            fields = {"format": FORMAT_VERSION, "reader": self.reader, "answers": [*answers, checked]}
            write_text(self._answer_file, json.dumps(fields))

    def summary(self) -> Table:
        """Accuracies and mean ratings, with 95 % intervals, for each reader and for all together.

        A reader counts only after the last detection trial: a running score would give the answers away.
        """
        if not self.has_key:
            raise MRSynthError(f"The summary needs the study's key, and {self.key} does not exist.")
        key = _read(self.key, "trials")
        if key.get("study") != self._study.get("study"):
            raise MRSynthError(f"{self.key} is the key of another study.")
        detections = sum(trial["kind"] == DETECTION for trial in self._trials)
        files = (_read(path, "reader", "answers") for path in _answer_files(self.folder).values())
        readers = {file["reader"]: file["answers"] for file in files if len(file["answers"]) >= detections}
        groups = [(name, [readers[name]]) for name in sorted(readers)]
        if len(readers) > 1:
            groups.append(("all readers", list(readers.values())))
        rows = [[name, *row] for name, sheets in groups for row in _summary_rows(key["trials"], sheets)]
        return ["Reader", "Images", "Measure", "Answers", "Mean", "95 % from", "95 % to", "SD"], rows

    def _answers(self) -> list[Any]:
        return _read(self._answer_file, "answers")["answers"] if self._answer_file.exists() else []


def key_path(folder: str | Path) -> Path:
    """Where a study's key is put unless another place is given: beside its `folder`."""
    return Path(f"{os.path.abspath(folder)}-key.json")  # noqa: PTH100 (a link's own name is the one that the user knows)


def image_path(folder: Path, number: int) -> Path:
    """The file of a trial, counted from 1."""
    return folder / f"trial-{number:04}.npy"


def _reader_key(name: str) -> str:
    visible = "".join(character for character in name if unicodedata.category(character) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", visible).casefold()).split())


def _answer_files(folder: Path, skip_damaged: bool = False) -> dict[str, Path]:
    """By reader. Of two under one name in two spellings, the one that got further counts."""
    found = []
    for path in folder.glob(ANSWERS):
        try:
            fields = _read(path, "reader", "answers")
        except MRSynthError:
            if not skip_damaged:
                raise
        else:
            found.append((len(fields["answers"]), path, _reader_key(fields["reader"])))
    return {reader: path for _, path, reader in sorted(found)}


def _is_same_trial(one: Trial, other: Trial | None) -> bool:
    return other is not None and np.array_equal(list(one.images.values()), list(other.images.values()))


def _summary_rows(key: list[dict[str, Any]], sheets: list[list[Any]]) -> list[list[object]]:
    """`sheets` has each reader's answers, in the order of the trials in `key`."""
    marks: dict[str | None, list[Answer]] = defaultdict(list)  # by model; None is the acquired image
    ratings: dict[tuple[str, str], list[Answer]] = defaultdict(list)
    for reader, sheet in enumerate(sheets):
        for trial, answer in zip(key, sheet, strict=False):
            model, patient = trial["model"], trial.get("patient", trial["case"])  # 0.2.0 numbered only the cases
            if isinstance(answer, str):
                marks[model].append(Answer((answer == ACQUIRED) == (model is None), patient, reader))
            else:
                for structure, score in answer.items():
                    ratings[model, structure].append(Answer(score, patient, reader))
    groups = [("all", [mark for some in marks.values() for mark in some]), (ACQUIRED, marks.pop(None, []))]
    groups += [(str(model), marks[model]) for model in sorted(marks, key=str)]
    rows = [_row(name, "accuracy", some, accuracy_interval(some)) for name, some in groups if some]
    for model, structure in sorted(ratings, key=lambda pair: (pair[0], STRUCTURES.index(pair[1]))):
        some = ratings[model, structure]
        spread = statistics.stdev(answer.value for answer in some) if some[1:] else None
        rows.append(_row(model, structure, some, rating_interval(some, LOWEST_RATING, HIGHEST_RATING), spread))
    return rows


def _row(
    images: str, measure: str, answers: list[Answer], interval: tuple[float, float] | None, spread: float | None = None
) -> list[object]:
    mean = statistics.fmean(answer.value for answer in answers)
    return [images, measure, len(answers), mean, *(interval or (None, None)), spread]


def _ratings(answer: str | Mapping[str, int | None]) -> dict[str, int]:
    scores = {} if isinstance(answer, str) else {name: score for name, score in answer.items() if score is not None}
    scale = range(LOWEST_RATING, HIGHEST_RATING + 1)
    if "overall" not in scores or any(name not in STRUCTURES or scores[name] not in scale for name in scores):
        raise MRSynthError(f"Rate 'overall' from 1 to 10, and any of: {', '.join(STRUCTURES[:-1])}.")
    return {name: int(score) for name, score in scores.items()}


def _read(path: Path, *names: str) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT_VERSION:
            raise MRSynthError(f"{path} has study format {fields['format']}, which is newer. Update MRSynthesis.")
        return fields | {name: fields[name] for name in names}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MRSynthError(f"{path} is missing or damaged. Copy it again; nothing was changed.") from error
