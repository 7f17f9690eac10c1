"""From a patient's scans to synthetic ones, on the grid of the first or in cubes over it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration, calibrate
from mrsynth.core.contrasts import CT, Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice, allowed_codes, enforce
from mrsynth.core.progress import Progress, part, silent
from mrsynth.core.scales import IntensityScale
from mrsynth.core.threads import in_threads
from mrsynth.models.anatomy import anatomy_model_for, no_labels, refuse_as_first
from mrsynth.models.catalogue import DEFAULT_MODEL, find_model
from mrsynth.models.description import EXPECTED_ERROR, IMAGE, ModelInfo
from mrsynth.networks.anatomy_layout import ANATOMY, CONTRASTS
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.intensity import final_errors, final_values, network_slices, tissue_share
from mrsynth.synthesis.anatomy import Anatomy, find_anatomy
from mrsynth.synthesis.cubes import CubeGrid, Detail, checked_spacing
from mrsynth.synthesis.inference import SliceRunner
from mrsynth.synthesis.labels import label_map
from mrsynth.synthesis.result import Syntheses, Synthesis
from mrsynth.synthesis.sources import Alignment
from mrsynth.synthesis.suitability import judge_sources
from mrsynth.volumes.files import Source, check_scans, read_scan
from mrsynth.volumes.provenance import OutputKind, Provenance, mark_synthetic

LEAST_COVERED = 0.95  # of the first source's head; if a further source shows less, the result says so
WINDOWED_CT = Notice(
    "windowed-ct", "This is windowed CT, from 0 to 80, and not Hounsfield units: air reads 0 and bone 80."
)
INTERPOLATED = Notice(
    "interpolated", "This model's result was only interpolated to the new spacing: it gains no detail."
)

Scan: TypeAlias = Source | Calibration


class Synthesizer:
    """A loaded model, to call on any number of volumes.

    Args:
        model: A model's name, its file, its run's folder, or its `ModelInfo`.
        device: "auto", "cpu", "cuda" or "mps". A GPU that fails is reported and tried again for each volume.
        reverse: Use the file's reverse generator, from its target to its source.
        target: Which of the model's targets a call gives. By default, the one that `model` stands for.
        anatomy_model: The network for labels and for detail within thick slices. The bundled CT model has its own.
    """

    def __init__(
        self,
        model: str | Path | ModelInfo = DEFAULT_MODEL,
        device: str = "auto",
        reverse: bool = False,
        *,
        target: str | None = None,
        anatomy_model: str | Path | ModelInfo | None = None,
    ) -> None:
        self.info = find_model(model, target)
        self.description = self.info.description.reversed() if reverse else self.info.description
        self.target = self.description.target if reverse else self.info.target
        self.model = replace(self.info, description=self.description, target=self.target)  # as it is run
        refuse_as_first(self.model)
        self._chosen_anatomy = anatomy_model
        self._device = device
        self._runner = SliceRunner(self.info, device, reverse)

    @cached_property
    def anatomy_model(self) -> ModelInfo | None:
        """The anatomy model that follows this one, if any does."""
        return anatomy_model_for(self.model, self._chosen_anatomy)

    def __call__(
        self,
        image: Scan,
        further: Mapping[str, Scan] | None = None,
        *,
        uncertainty: bool = False,
        spacing: float | None = None,
        labels: bool = False,
        allow: str | Iterable[str] = (),
        force: bool = False,
        registration: Alignment = "rigid",
        progress: Progress = silent,
    ) -> Synthesis:
        """Make the chosen target.

        Args:
            image: The scan of the model's first source: a path, an image, or its calibration if that is at hand.
            further: The same patient's scans of its other sources, by contrast.
            uncertainty: Also make the expected error.
            spacing: The side in mm of the cubes that the results lie on. By default they lie on the scan's grid.
            labels: Also make a label map.
            allow: The codes of checks to go on past, instead of raising `FailedCheck`. Each leaves a warning.
            force: Allow them all.
            registration: How further scans are aligned to the first: "rigid", "affine", or "none" if they already are.
            progress: Hears how far the work is.
        """
        results = self.all_targets(
            image,
            further,
            targets=[self.target],
            uncertainty=uncertainty,
            spacing=spacing,
            labels=labels,
            allow=allow,
            force=force,
            registration=registration,
            progress=progress,
        )
        return results[self.target]

    def all_targets(
        self,
        image: Scan,
        further: Mapping[str, Scan] | None = None,
        *,
        targets: Iterable[str] | None = None,
        uncertainty: bool = False,
        spacing: float | None = None,
        labels: bool = False,
        allow: str | Iterable[str] = (),
        force: bool = False,
        registration: Alignment = "rigid",
        progress: Progress = silent,
        notices: Iterable[Notice] = (),
    ) -> Syntheses:
        """Make several `targets`, by default all, in one pass of the network.

        The `notices` are those of scans that the caller has read and calibrated. The rest is as for a call.
        """
        model = self.description
        infos = [self.model.with_target(target) for target in targets or model.target_contrasts]
        if uncertainty and EXPECTED_ERROR not in model.architecture.outputs:
            raise MRSynthError(f"The model {self.info.name} gives no expected error. The unet recipes train one.")
        if labels and not self.anatomy_model:
            raise no_labels(self.model)
        spacing = checked_spacing(spacing)
        images = [image, *self._in_order(further or {})]
        progress(0, "Finding the head")
        allow = allowed_codes(allow, force)
        scans, of_reading = _calibrated(dict(zip(model.source_contrasts, images, strict=True)))
        verdict = judge_sources(scans, model)
        warnings = enforce([*notices, *of_reading, *verdict.notices], allow)
        runner, start = self._runner, 0.4 if further else 0.1
        for index, contrast in enumerate(model.source_contrasts[1:], 1):
            share = part(progress, 0.1, start)
            scans[index], doubts = _aligned(scans[index], contrast, scans[0], registration, allow, share)
            warnings += doubts
        grid = SliceGrid.around(
            scans[0].view, verdict.head, model.preprocessing, multiple=runner.multiple, least_side=runner.least_side
        )
        cubes = CubeGrid.over(grid.view, spacing) if spacing else None
        slices, weight, gaps = self._sample(scans, grid)
        warnings += gaps + ((INTERPOLATED,) if cubes and not self.anatomy_model else ())
        names = (IMAGE, EXPECTED_ERROR) if uncertainty else (IMAGE,)
        channels = [model.output_channel(info.target, name) for info in infos for name in names]
        anatomy, shared = None, {}
        if (labels or (cubes and grid.neighbour_step == 1)) and self.anatomy_model:
            every = runner(slices, grid.neighbour_step, part(progress, start, 0.4))
            outputs, anatomy = every[channels], self._anatomy(slices, every, weight, grid, labels, progress)
            if labels:
                mark = Provenance(
                    self.anatomy_model.stem, self.anatomy_model.identity, ANATOMY, OutputKind.LABELS, warnings
                )
                shared[OutputKind.LABELS] = label_map(anatomy, grid, cubes, mark)
        else:
            outputs = runner(slices, grid.neighbour_step, part(progress, start, 0.9), channels)
        progress(0.9, "Resampling")
        details = anatomy.details if anatomy else {}
        finish = _Finisher(grid, weight, warnings, cubes, details, shared)
        each = zip(infos, np.split(outputs, len(infos)), strict=True)
        return Syntheses(dict(in_threads(lambda own: (own[0].target, finish(*own)), each)))

    @cached_property
    def _anatomy_runner(self) -> SliceRunner:
        assert self.anatomy_model is not None
        return SliceRunner(self.anatomy_model, self._device)

    def _anatomy(
        self, ct: np.ndarray, outputs: np.ndarray, weight: np.ndarray, grid: SliceGrid, labels: bool, progress: Progress
    ) -> Anatomy:
        """Run the second network on the first one's input, `ct`, and on all its `outputs`."""
        images = outputs[[self.description.output_channel(contrast) for contrast in CONTRASTS]]
        mr, runner = final_values(IntensityScale.MR_MEDIAN, images, weight), self._anatomy_runner
        return find_anatomy(runner, ct, mr, weight, grid, labels, part(progress, 0.4, 0.9))

    def _in_order(self, further: Mapping[str, Scan]) -> list[Scan]:
        given = {contrast.strip().lower(): image for contrast, image in further.items()}
        self.info.check_further_sources(given)
        return [given[contrast] for contrast in self.description.source_contrasts[1:]]

    def _sample(self, scans: list[Calibration], grid: SliceGrid) -> tuple[np.ndarray, np.ndarray, tuple[Notice, ...]]:
        """The network's (source, slice, row, column) input; where its result counts, from 0 to 1; and warnings."""
        weight, slices, warnings = grid.head_weight(), [], []
        for source, scan in zip(self.description.sources, scans, strict=True):
            own = weight if scan is scans[0] else replace(grid, head=scan.head).head_weight()
            slices.append(network_slices(scan, source.scale, grid, own))
            if own is not weight:
                shared = np.minimum(weight, own)
                if (covered := shared.sum() / weight.sum()) < LEAST_COVERED:
                    text = f"The {source.contrast.label} scan shows only {covered:.0%} of the head."
                    warnings.append(Notice("partial-source", f"{text} The rest is left empty."))
                weight = shared
        # In the narrow window, the network cannot tell air from fat.
        if self.description.sources[0].scale is IntensityScale.CT_CENTRED and scans[0].shows_air:
            weight = weight * grid.from_coarse(tissue_share(grid.head.voxels))
        return np.stack(slices) if slices[1:] else slices[0], weight, tuple(warnings)


def _calibrated(given: Mapping[Contrast, Scan]) -> tuple[list[Calibration], list[Notice]]:
    """Each scan, checked as a file's would be; and the notices of those that were not yet calibrated."""
    loaded = {name: read_scan(one, contrast=name) for name, one in given.items() if not isinstance(one, Calibration)}
    scans = [
        one if isinstance(one, Calibration) else calibrate(loaded[name].image, name) for name, one in given.items()
    ]
    return scans, check_scans({f"the {name.label} scan": scan for name, scan in loaded.items()})


def _aligned(
    scan: Calibration,
    contrast: Contrast,
    first: Calibration,
    how: Alignment,
    allow: Collection[str],
    progress: Progress,
) -> tuple[Calibration, tuple[Notice, ...]]:
    from mrsynth.registration.resampling import registered  # slow to import, and most models have one source

    moved, warnings = registered(scan.image, first.image, how, allow=allow, progress=progress)
    return (scan if moved is scan.image else calibrate(moved, contrast)), warnings


@dataclass(frozen=True)
class _Finisher:
    """Puts the network's outputs on the `cubes`, or else on the scan's own grid."""

    grid: SliceGrid
    weight: np.ndarray
    warnings: tuple[Notice, ...]
    cubes: CubeGrid | None
    details: Mapping[str, Detail]  # by contrast
    shared: Mapping[OutputKind, sitk.Image]  # what every target's result also holds

    def __call__(self, model: ModelInfo, outputs: np.ndarray) -> Synthesis:
        """From one target's `outputs`, which are its image and perhaps its expected error."""
        target, grid, cubes = model.scaled_target, self.grid, self.cubes
        warnings = self.warnings + ((WINDOWED_CT,) if target.is_windowed_ct else ())
        unit = CT.unit if target.in_hounsfield_units else ""
        provenance = Provenance(model.name, model.identity, target.contrast, warnings=warnings, unit=unit)

        def restored(values: np.ndarray, air: float, kind: OutputKind, detail: Detail | None = None) -> sitk.Image:
            if cubes:
                volume = cubes.image(cubes.resampled(values, grid, air, detail), air)
            else:
                volume = grid.put_back(values, air)
            mark_synthetic(volume, replace(provenance, kind=kind))
            return volume

        image, error = OutputKind.IMAGE, OutputKind.EXPECTED_ERROR
        values = final_values(target.scale, outputs[0], self.weight)
        volumes = {image: restored(values, target.scale.air, image, self.details.get(target.contrast))}
        if len(outputs) > 1:
            volumes[error] = restored(final_errors(target.scale, outputs[0], self.weight, outputs[1]), 0.0, error)
        return Synthesis({**volumes, **self.shared}, warnings, grid.view.original)
