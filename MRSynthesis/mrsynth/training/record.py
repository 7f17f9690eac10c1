"""What a run was started with. It names patients, so it stays in the run's folder and out of the model.

A run resumes from its record, whatever the bundled recipes and models have become since. Needs only the standard
library.
"""

import json
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from mrsynth import __version__
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import RUN_RECORD
from mrsynth.outputs.atomic import write_text

FORMAT_VERSION = 4
ANY_FOLD = "fold-[0-9]*"
LIBRARIES = ("torch", "numpy", "scipy", "SimpleITK", "pydicom", "safetensors")


@dataclass(frozen=True)
class Record:
    """The content of run.json. Formats 1 and 2 have only the fields up to `format`."""

    settings: dict[str, Any]  # the resolved recipe, and all else but the data that decides the result
    data: str  # a hash of the prepared cases and their splits
    subjects: dict[str, Any]  # split by name
    scans: dict[str, Any]  # split by digest
    format: int = FORMAT_VERSION
    description: dict[str, Any] | None = None  # of the model that is trained
    parent: dict[str, Any] | None = None  # the model that is fine-tuned: as it was given, its target and description
    base: str = ""  # the bundled recipe that was given, or that the user's own file builds on
    changed: list[str] = field(default_factory=list)  # the settings that the user chose, by dotted name
    command: str = ""
    software: dict[str, str] = field(default_factory=dict)

    def write(self, run: Path) -> None:
        write_text(run / RUN_RECORD, json.dumps(asdict(self), indent=1))


def read_record(run: Path) -> Record | None:
    """That of the folder `run`; None if it holds none."""
    path = run / RUN_RECORD
    if not path.is_file():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["format"]) > FORMAT_VERSION:
            raise MRSynthError(f"{run} has run format {version}, which is newer. Update MRSynthesis.")
        return Record(**fields | {name: dict(fields[name]) for name in ("settings", "subjects", "scans")})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(run) from error


def first_record(run: Path) -> Record | None:
    """That of `run`, or of the first of its folds that has one. All folds have the same settings and data."""
    return next(filter(None, map(read_record, [run, *sorted(run.glob(ANY_FOLD))])), None)


def damaged(run: Path) -> MRSynthError:
    """The refusal of the record in `run`."""
    return MRSynthError(f"{run / RUN_RECORD} is damaged. Train into a new folder.")


def software_versions() -> dict[str, str]:
    """Of this package, Python, the system and the libraries that are installed."""
    versions = {"mrsynth": __version__, "Python": platform.python_version(), "system": platform.platform()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
