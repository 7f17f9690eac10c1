"""The files that `evaluate` and `compare` write, and how an earlier one of each kind is known."""

from collections.abc import Sequence
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation.metrics.image import METRICS
from mrsynth.evaluation.metrics.lesion_contrast import LESION_FIELDS
from mrsynth.outputs import PathName, as_path
from mrsynth.outputs.kinds import Kind, csv_kind, sealed_kind

ENDINGS = {"report": (".html", ".htm"), "csv": (".csv",), "markdown": (".md",), "latex": (".tex",)}  # by argument

INTERVAL = ["95 % from", "95 % to"]
SUMMARY_COLUMNS = ["Region", "Model", "Metric", "Patients", "Mean", "SD", *INTERVAL]
TEST_COLUMNS = ["Region", "A", "B", "Metric", "Patients", "A - B", *INTERVAL]
TEST_COLUMNS += ["t", "t-test p", "t-test p (Holm)", "Wilcoxon W", "Wilcoxon p", "Wilcoxon p (Holm)"]
LESION_COLUMNS = ["Patient", "Model", *LESION_FIELDS]


def _table_kind(name: str, first: Sequence[str], others: Sequence[str] = ()) -> Kind:
    """A table that starts with the columns `first` and ends with the scale. A column of the user's makes it theirs."""

    def is_header(header: list[str]) -> bool:
        rest = header[len(first) :]
        return header[: len(first)] == list(first) and rest[-1:] == ["Scale"] and set(rest[:-1]) <= set(others)

    return csv_kind(name, is_header)


REPORT, PRINTED_TABLES = sealed_kind("report"), sealed_kind("file of tables")
CASE_SCORES = _table_kind("table of scores", ["Region"], [*METRICS.values(), "Voxels", "Below floor"])
PATIENT_SCORES = _table_kind("table of patients", ["Patient", "Model", "Region"], [*METRICS.values(), "Trained on"])
SUMMARY = _table_kind("summary table", SUMMARY_COLUMNS)
TESTS = _table_kind("table of tests", TEST_COLUMNS)
LESIONS = _table_kind("table of lesions", LESION_COLUMNS)


def check_ending(path: PathName | None, argument: str) -> None:
    """Refuse a `path` whose ending does not suit the `argument`, which is a key of ENDINGS."""
    if path is not None and as_path(path, argument).suffix.lower() not in ENDINGS[argument]:
        raise MRSynthError(f"Cannot write {path}: give a file name that ends in {ENDINGS[argument][0]}.")


def beside(csv: PathName | None, word: str) -> Path | None:
    """Where a further table goes: scores-summary.csv beside scores.csv."""
    return None if csv is None else Path(csv).with_stem(f"{Path(csv).stem}-{word}")
