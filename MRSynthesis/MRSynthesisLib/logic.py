"""Everything that the panel does, for scripts and the Python console too."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from mrsynth.core.notices import allowed_codes
from mrsynth.evaluation.study import Trial
from mrsynth.models import catalogue
from mrsynth.models.description import ModelInfo
from MRSynthesisLib import installer
from MRSynthesisLib.jobs import Job, shared_runner
from MRSynthesisLib.scene import layouts, observers, results
from MRSynthesisLib.scene.anatomy import Anatomy
from MRSynthesisLib.scene.settings import Settings
from MRSynthesisLib.steps import Steps
from MRSynthesisLib.work import comparison, expected_errors, export, reader_study, registration, showing, synthesis
from MRSynthesisLib.work.export import Export

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode
Model: TypeAlias = str | Path | ModelInfo


class MRSynthesisLogic(ScriptedLoadableModuleLogic):
    """Long work returns a `Job` at once. `job.wait()` gives its result, or raises an `MRSynthError` with the cause:

        t2 = MRSynthesisLogic().synthesize(ct).wait()

    Where a call takes `show`, that says whether to open the result in the views. `device` is "auto", "cpu" or "cuda".
    """

    def __init__(self) -> None:
        super().__init__()
        self.settings = Settings(self.getParameterNode)
        self.runner = shared_runner()
        observers.start()

    def install_packages(self, ask: bool = True, *, with_torch: bool = False) -> None:
        """Install what the worker lacks, after one question unless `ask` is false.

        Only a GPU, and a model file of release 0.3.0 or earlier, need `with_torch`.
        """
        if installer.missing_packages(with_torch):
            installer.install_missing(ask, with_torch)
            self.runner.end_idle_worker()  # it has made up its mind about the GPU

    def models(self) -> list[ModelInfo]:
        """The bundled models and the user's, with one entry for each contrast that a model makes."""
        return catalogue.list_models()

    def add_model(self, path: str | Path) -> ModelInfo:
        """Copy the model file at `path` into the user's folder, which the command line shares."""
        return catalogue.add_model(Path(path))

    def choose_model(self, source: VolumeNode, prefer: str = catalogue.DEFAULT_MODEL) -> Job[ModelInfo | None]:
        """The model that suits `source` best, `prefer` among equals; None if all would refuse it."""
        return self.runner.start(synthesis.choose_model(source, prefer))

    def synthesize(
        self,
        source: VolumeNode,
        model: Model | None = None,
        output: VolumeNode | None = None,
        *,
        further: Mapping[str, VolumeNode] | None = None,
        all_contrasts: bool = False,
        spacing: float | None = None,
        anatomy: bool = False,
        prefer: str = catalogue.DEFAULT_MODEL,
        device: str = "auto",
        expected_error: bool = True,
        allow: str | Iterable[str] = (),
        force: bool = False,
        show: bool = True,
    ) -> Job[VolumeNode]:
        """Make a synthetic volume.

        Args:
            source: The acquired scan to start from.
            model: A name or a file. None takes the one that suits the source.
            output: An earlier result to replace.
            further: For a model with several sources, the same patient's other scans, by contrast.
            all_contrasts: Make all the contrasts of the model in one pass. The first is the job's result, and
                `contrasts_of` gives the others.
            spacing: The side in mm of the cubes that the results lie on. By default they lie on the source's grid.
            anatomy: Also label a CT's anatomy, which `anatomy_of` then gives.
            prefer: Without a `model`, the name of the one to take among equals.
            device: Where the model runs.
            expected_error: Also make the map of the expected error, if the model can.
            allow: The codes of checks to pass, instead of raising `FailedCheck`. Each leaves a warning.
            force: Pass all checks.
            show: Open the result beside its source.
        """
        options = synthesis.SynthesisOptions(
            further or {}, output, all_contrasts, device, expected_error, allowed_codes(allow, force), spacing, anatomy
        )

        def steps() -> Steps[VolumeNode]:
            best = None if model else (yield from synthesis.choose_model(source, prefer))
            chosen = catalogue.find_model(model or best or catalogue.listed_model(prefer) or prefer)
            made = yield from synthesis.synthesize(source, chosen, options)
            if show and (anatomy or (spacing and len(made) == 1)):
                yield from showing.show_three_planes(made[0], self.settings)
            elif show:
                yield from showing.show_results(made, self.settings)
            return made[0]

        return self.runner.start(steps())

    def contrasts_of(self, result: VolumeNode) -> dict[str, VolumeNode]:
        """Each contrast that was made from the source of `result`, by its label, such as "FLAIR"."""
        return results.contrasts_beside(result)

    def anatomy_of(self, result: VolumeNode) -> Anatomy | None:
        """The segmentation and the volumes that were made with `result`, if any were."""
        return Anatomy.of(result)

    def synthesize_files(
        self, inputs: Sequence[str | Path], output: str | Path, **options: Any
    ) -> Job[list[dict[str, Any]]]:
        """A batch, from disk to disk, with the arguments of `mrsynth.synthesize`.

        The result has, for each input, its `source`, `output`, `error`, `skipped` and `warnings`.
        """
        paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
        return self.runner.start(synthesis.synthesize_files(paths, Path(output), options))

    def export(self, volume: VolumeNode, destination: str | Path, *, overwrite: bool = False) -> Job[Export]:
        """Write a synthetic volume with its mark.

        Args:
            volume: A result, or one of its maps.
            destination: A NIfTI, NRRD or MetaImage file. Any other name is the folder for a DICOM series.
            overwrite: Replace what is there.
        """
        return self.runner.start(export.export(volume, Path(destination).absolute(), overwrite, {}))

    def export_to_database(self, volume: VolumeNode) -> Job[Export]:
        """Add a synthetic `volume` to Slicer's DICOM database, as a series in its source's study."""
        return self.runner.start(export.export_to_database(volume))

    def register(
        self,
        fixed: VolumeNode,
        moving: VolumeNode,
        kind: str = "rigid",
        *,
        brain: bool = False,
        allow: str | Iterable[str] = (),
        force: bool = False,
        show: bool = True,
    ) -> Job[registration.Registration]:
        """Align two scans of one head. Neither is changed.

        Args:
            fixed: The scan that stays in place.
            moving: The scan to align with it.
            kind: "rigid" or "affine".
            brain: Let only the brain drive the registration.
            allow: The codes of checks to pass, instead of raising `FailedCheck`. Each leaves a warning.
            force: Pass all checks.
            show: Open the two, blended.
        """

        def steps() -> Steps[registration.Registration]:
            found = yield from registration.register(fixed, moving, kind, brain, allowed_codes(allow, force))
            if show:
                yield from showing.show_registration(fixed, found.volume, self.settings)
            return found

        return self.runner.start(steps())

    def compare(
        self,
        result: VolumeNode,
        acquired: VolumeNode,
        alignment: str | slicer.vtkMRMLTransformNode = "auto",
        *,
        regions: slicer.vtkMRMLNode | None = None,
        brain: bool = False,
        absolute: bool = False,
        report: str | Path | None = None,
        overwrite: bool = False,
        allow: str | Iterable[str] = (),
        force: bool = False,
        show: bool = True,
    ) -> Job[comparison.Comparison]:
        """Score a result against an acquired scan, as `mrsynth evaluate --source` does.

        Args:
            result: The synthetic volume.
            acquired: A real scan of the same head and contrast.
            alignment: "auto", "rigid", "affine", "aligned", or a transform that moves `acquired` onto `result`.
            regions: A segmentation or label map whose regions are also measured.
            brain: Let only the brain drive the registration.
            absolute: Show the difference without its sign.
            report: An HTML file to write the report to.
            overwrite: Replace a report that is there.
            allow: The codes of checks to pass, instead of raising `FailedCheck`. Each leaves a warning.
            force: Pass all checks.
            show: Open the four volumes, the table and the plot.
        """
        report, allow = report and Path(report).absolute(), allowed_codes(allow, force)
        options = {"brain": brain, "report": report, "overwrite": overwrite, "allow": allow}
        steps = comparison.compare(result, acquired, alignment, regions, options)
        return self.runner.start(self._showing_comparison(steps, absolute) if show else steps)

    def check_cycle(
        self,
        result: VolumeNode,
        model: str | Path | None = None,
        *,
        device: str = "auto",
        absolute: bool = False,
        show: bool = True,
    ) -> Job[comparison.Comparison]:
        """Take `result` back through its model's reverse generator, and compare that with the source.

        `model` is needed only if it is not among `models()`. The other arguments are as for `compare`.
        """
        steps = comparison.check_cycle(result, model, device)
        return self.runner.start(self._showing_comparison(steps, absolute) if show else steps)

    def prepare_study(
        self,
        folder: str | Path,
        datasets: Sequence[str | Path] = (),
        models: Sequence[Model] = (catalogue.DEFAULT_MODEL,),
        *,
        device: str = "auto",
        **options: int,
    ) -> Job[Path]:
        """Write a blinded reader study, which `mrsynth.evaluation.study.Study` opens.

        Args:
            folder: Where to write it, for the readers. Its key is put beside that folder, as `FOLDER-key.json`.
            datasets: Folders or manifests whose pairs are the cases. Without any, the results compared in this scene.
            models: Those that synthesize from the datasets.
            device: Where they run.
            options: `seed`, and the numbers of `detections` and `ratings`.
        """
        return self.runner.start(reader_study.prepare(Path(folder).absolute(), datasets, models, device, options))

    def show_trial(self, trial: Trial) -> Job[None]:
        """Open the images of a reader study's `trial`."""
        return self.runner.start(reader_study.show_trial(trial))

    def close_trial(self) -> None:
        reader_study.remove_trial()
        self.restore_layout()

    def show_comparison(self, result: VolumeNode, absolute: bool = False) -> Job[None]:
        """Source, `result`, acquired scan and the signed or `absolute` difference, with the table and the plot."""
        return self.runner.start(showing.show_comparison(result, absolute, self.settings))

    def show_result(self, result: VolumeNode) -> Job[None]:
        """Source and `result` side by side, in linked views."""
        return self.runner.start(showing.show_results([result], self.settings))

    def show_three_planes(self, result: VolumeNode) -> Job[None]:
        """The source, and `result` in three planes, with the table of volumes if it has an anatomy."""
        return self.runner.start(showing.show_three_planes(result, self.settings))

    def show_all_contrasts(self, result: VolumeNode) -> Job[None]:
        """The source beside the first three of `contrasts_of(result)`."""
        return self.runner.start(showing.show_all_contrasts(result, self.settings))

    def show_expected_error(self, result: VolumeNode, visible: bool = True, *, device: str = "auto") -> Job[None]:
        """Lay the expected error over `result` and any other contrast in view or, unless `visible`, take it away.

        If it was not made with the result, the model runs again on the `device`.
        """

        def steps() -> Steps[None]:
            if visible:
                yield from expected_errors.add_missing(result, self.models(), device)
            yield from showing.show_expected_error(result, visible, self.settings)

        return self.runner.start(steps())

    def show_plane(self, plane: str) -> None:
        """Turn the module's views to the "axial", "coronal" or "sagittal" `plane`, now and for later results."""
        showing.show_plane(plane, self.settings)

    def restore_layout(self) -> None:
        """Go back to the layout that the user had."""
        layouts.restore()

    def _showing_comparison(self, steps: Steps[comparison.Comparison], absolute: bool) -> Steps[comparison.Comparison]:
        found = yield from steps
        yield from showing.show_comparison(found.synthetic, absolute, self.settings)
        return found
