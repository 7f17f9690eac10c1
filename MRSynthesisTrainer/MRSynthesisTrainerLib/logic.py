"""Training, for scripts and the Python console."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

if TYPE_CHECKING:
    from MRSynthesisLib.jobs import Job
    from MRSynthesisTrainerLib.runs import Run


class MRSynthesisTrainerLogic(ScriptedLoadableModuleLogic):
    """Everything returns at once. `.wait()` gives the result, or raises an `MRSynthError`; `.cancel()` stops it:

    trainer = MRSynthesisTrainerLogic()
    manifest = trainer.dataset_from_database("scans.csv", "ct", "t2").wait()
    model = trainer.train(manifest, "runs/clinic", source="ct", target="t2").wait()

    Imports are late, because Slicer may load this module before MRSynthesis is on the path.
    """

    def install_packages(self, ask: bool = True) -> None:
        """Install what training needs. Without a window, pass `ask=False`."""
        from MRSynthesisLib.installer import install_missing

        install_missing(ask)

    def dataset_from_database(self, manifest: str | Path, source: str, target: str, **pairing: Any) -> "Job[Path]":
        """Pair the series of Slicer's DICOM database, and save the table as `manifest`. It also appears in the scene.

        `pairing` may hold `patterns`, regular expressions by contrast, and `max_days`.
        """
        from MRSynthesisLib.jobs import shared_runner
        from MRSynthesisTrainerLib.datasets import from_database

        return shared_runner().start(from_database(Path(manifest), source, target, **pairing))

    def dataset_from_scene(self, folder: str | Path, source: str, target: str, **pairing: Any) -> "Job[Path]":
        """The same for the subject hierarchy. The volumes are saved in `folder`, as placed, with their manifest."""
        from MRSynthesisLib.jobs import shared_runner
        from MRSynthesisTrainerLib.datasets import from_scene

        return shared_runner().start(from_scene(Path(folder), source, target, **pairing))

    def train(
        self,
        datasets: str | Path | Sequence[str | Path],
        output: str | Path,
        *,
        source: str | None = None,
        target: str | None = None,
        recipe: str | Path | None = None,
        changes: Mapping[str, Any] | None = None,
        iterations: int | None = None,
        seed: int | None = None,
        start_from: str | Path | None = None,
        device: str | None = None,
        more: Sequence[str] = (),
    ) -> "Run":
        """Queue a run, which starts when those before it have ended. Its model is then added to the user's models.

        The arguments are those of `mrsynth.train`; `more` holds any other options of the `mrsynth train` command.
        """
        from MRSynthesisTrainerLib.runs import shared_queue

        named = {"source": source, "target": target, "recipe": recipe, "iterations": iterations}
        named |= {"seed": seed, "from": start_from, "device": device}
        paths = [datasets] if isinstance(datasets, str | Path) else datasets
        arguments = [
            *(str(Path(path).absolute()) for path in paths),
            *(f"--{name}={value}" for name, value in named.items() if value is not None),
            *(f"--set={name}={json.dumps(value)}" for name, value in (changes or {}).items()),
            *more,
        ]
        return shared_queue().add(Path(output).absolute(), arguments)
