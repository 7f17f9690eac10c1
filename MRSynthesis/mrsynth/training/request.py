"""What the user asked `train` for. Needs only the standard library."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mrsynth.core.errors import MRSynthError, WrongType
from mrsynth.datasets.pairing import MAX_DAYS
from mrsynth.models.catalogue import find_model
from mrsynth.training.recipe import recorded_run


@dataclass(frozen=True)
class Request:
    """The arguments of `train` that decide the result. None stands for the default."""

    datasets: list[Path]
    run: Path
    source: str | None
    target: str | None
    recipe: str | Path
    changes: Mapping[str, Any]
    seed: int | None
    folds: int | None
    start_from: str | Path | None
    patterns: Mapping[str, str]
    max_days: int
    force: bool

    def __post_init__(self) -> None:
        for name in ("seed", "folds"):
            if type(value := getattr(self, name)) not in (int, type(None)):
                raise WrongType(name, value, "a whole number")
        if not 0 <= (self.seed or 0) < 2**63:
            raise MRSynthError("The seed must be 0 or more.")
        if self.folds is not None and self.folds < 2:
            raise MRSynthError("Cross-validation needs 2 or more folds.")

    def with_recorded_defaults(self) -> "Request":
        """If the recipe is an earlier run, with that run's choices wherever the user has made none."""
        if not (record := recorded_run(self.recipe)):
            return self
        names = ("source", "target", "seed", "folds")
        recorded: dict[str, Any] = {name: record.settings.get(name) for name in names if getattr(self, name) is None}
        if (identity := record.settings.get("from")) and not self.start_from:
            recorded["start_from"] = given = (record.parent or {}).get("given")
            if not (given and find_model(given).identity == identity):
                raise MRSynthError(
                    f"{self.recipe} started from the model {identity}. Give that, or another, as --from."
                )
        return replace(self, force=self.force or bool(record.settings.get("force")), **recorded)

    def command(self) -> str:
        """The command line that asks for the same, for a POSIX shell. Its paths are absolute."""
        options: dict[str, object] = {
            "source": self.source,
            "target": self.target,
            "recipe": absolute(self.recipe),
            "seed": self.seed or 0,
        }
        options |= {"folds": self.folds, "from": self.start_from and absolute(self.start_from)}
        options |= {"max-days": None if self.max_days == MAX_DAYS else self.max_days}
        words = ["mrsynth", "train", *(str(path.absolute()) for path in self.datasets), "-o", str(self.run.absolute())]
        words += [f"--{name}={value}" for name, value in options.items() if value is not None]
        words += [f"--set={name}={json.dumps(value)}" for name, value in self.changes.items()]
        words += [f"--pattern={contrast}={pattern}" for contrast, pattern in self.patterns.items()]
        return shlex.join(words + ["--force"] * self.force)


def absolute(name_or_path: str | Path) -> str:
    """A model's or a recipe's name as it is; a path so that it holds in any working folder."""
    path = Path(name_or_path)
    is_name = isinstance(name_or_path, str) and name_or_path == path.name and not path.exists()
    return str(name_or_path if is_name else path.absolute())
