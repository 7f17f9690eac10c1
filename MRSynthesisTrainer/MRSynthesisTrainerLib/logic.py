"""Training, for scripts and the Python console."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

if TYPE_CHECKING:
    from MRSynthesisLib.jobs import Job
    from MRSynthesisTrainerLib.cohort import CohortTables
    from MRSynthesisTrainerLib.runs import Run


class MRSynthesisTrainerLogic(ScriptedLoadableModuleLogic):
    """Everything returns at once. `.wait()` gives the result, or raises an `MRSynthError`; `.cancel()` stops it:

    trainer = MRSynthesisTrainerLogic()
    manifest = trainer.dataset_from_database("scans.csv", "ct", "t2").wait()
    model = trainer.train(manifest, "runs/clinic", source="ct", target="t2").wait()

    Imports are late, because Slicer may load this module before MRSynthesis is on the path.
    """

    def install_packages(self, ask: bool = True) -> None:
        """Install what training needs, PyTorch included. Without a window, pass `ask=False`."""
        from MRSynthesisLib.installer import install_missing

        install_missing(ask, with_torch=True)

    def dataset_from_database(self, manifest: str | Path, source: str, target: str, **pairing: Any) -> "Job[Path]":
        """Pair the series of Slicer's DICOM database, and save the table as `manifest`. It also appears in the scene.

        `source` and `target` are contrasts, or several joined as in "t1+t2". `pairing` may hold `patterns`, which are
        regular expressions by contrast; `max_days`; and `overwrite`, to replace a table that exists.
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
        folds: int | None = None,
        start_from: str | Path | None = None,
        layout: str | None = None,
        device: str | None = None,
        tensorboard: bool = False,
        allow: str | Sequence[str] = (),
        force: bool = False,
        overwrite: bool = False,
        more: Sequence[str] = (),
    ) -> "Run":
        """Queue a run, which starts when those before it have ended. Its model is then added to the user's models.

        The arguments are those of `mrsynth.train`; `more` holds any other options of the `mrsynth train` command.
        With `folds`, no model is added, and the run's result is its folder, which `compare` takes.
        """
        from MRSynthesisTrainerLib.runs import shared_queue

        if slicer.util.mainWindow():  # or nobody could answer the question
            self.install_packages()
        named = {"source": source, "target": target, "recipe": recipe, "iterations": iterations}
        named |= {"seed": seed, "folds": folds, "from": start_from, "layout": layout, "device": device}
        switches = {"tensorboard": tensorboard, "force": force, "overwrite": overwrite}
        arguments = [
            *(str(Path(path).absolute()) for path in _listed(datasets)),
            *(f"--{name}={value}" for name, value in named.items() if value is not None),
            *(f"--{name}" for name, is_on in switches.items() if is_on),
            *(f"--set={name}={json.dumps(value)}" for name, value in (changes or {}).items()),
            *(f"--allow={code}" for code in _listed(allow)),
            *more,
        ]
        return shared_queue().add(Path(output).absolute(), arguments)

    def compare(
        self,
        datasets: str | Path | Sequence[str | Path],
        models: str | Path | Sequence[str | Path] | None = None,
        *,
        results: Mapping[str, str | Path] | None = None,
        **options: Any,
    ) -> "Job[CohortTables]":
        """Score models and other tools' images over a cohort, and put the summary and the tests into the scene.

        The arguments are those of `mrsynth.compare`, such as `report` and `latex`. Wait for a run before giving it.
        """
        from MRSynthesisLib.jobs import shared_runner
        from MRSynthesisTrainerLib.cohort import compare

        listed = None if models is None else _listed(models)
        return shared_runner().start(compare(_listed(datasets), listed, results or {}, options))


def _listed(paths: str | Path | Sequence[str | Path]) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths)
