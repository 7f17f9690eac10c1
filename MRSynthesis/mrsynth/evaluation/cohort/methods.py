"""What is compared over a cohort: models, cross-validation runs, and folders of another tool's images."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration, calibrate, wrong_contrast
from mrsynth.calibration.morphology import grow
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.scans import TEST, TRAIN, VALIDATION, Case
from mrsynth.evaluation.case.checks import Mismatch, in_hounsfield_units, own_mark
from mrsynth.models.catalogue import find_model, fold_models
from mrsynth.models.description import ModelInfo
from mrsynth.models.patients import split_in_model
from mrsynth.outputs import PathName, as_path
from mrsynth.registration.resampling import resample, same_grid
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.files import read_volume
from mrsynth.volumes.formats import is_volume_file, volume_stem
from mrsynth.volumes.provenance import UNKNOWN

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

MOST_OUTSIDE = 0.05  # of one image's head, beyond the other's head and a margin
MOST_MISSING = 0.15  # of the source's head; if another tool's image lacks more, the report says so


@dataclass(frozen=True)
class Inputs:
    """What a method may use to give its image of one case."""

    case: Case
    source: sitk.Image  # of the first source, whose grid every image takes
    calibration: Calibration  # of `source`
    further: Mapping[str, sitk.Image]  # the other sources, on that grid
    acquired: sitk.Image  # on its own grid
    transform: sitk.Transform  # from points of `source` to those of `acquired`
    visits: Sequence[Case]  # all cases of this patient
    force: bool


@dataclass(frozen=True)
class Drawn:
    """A method's image of one case, on the source's grid."""

    image: sitk.Image = field(repr=False)
    warnings: tuple[str, ...] = ()
    trained_on: str = ""  # "train" or "validation", if the model has seen the patient


class TrainedModel:
    """A model, or the models of a run with folds.

    Args:
        model: A model's name, its file, or its run's folder.
        target: Which of its targets is meant, if it has several.
        device: As for synthesis.
    """

    def __init__(self, model: PathName | ModelInfo, target: str | None, device: str) -> None:
        from mrsynth.synthesis.synthesizer import Synthesizer  # imports torch, which folders of results do not need

        given = model if isinstance(model, str | ModelInfo) else as_path(model, "models")
        folds = [] if isinstance(given, ModelInfo) else fold_models(Path(given))
        infos = [find_model(fold, target) for fold in folds] or [find_model(given, target)]
        self.folds = [Synthesizer(info, device) for info in infos]
        self.info = self.folds[0].info
        self.name = folds[0].resolve().parents[1].name if folds else self.info.name
        self.identity = f"{len(folds)} folds" if folds else self.info.identity

    def in_hounsfield_units(self, case: Case) -> bool:
        return self.info.scaled_target.in_hounsfield_units

    def further(self, inputs: Inputs) -> dict[str, sitk.Image]:
        """The scans of this model's other sources."""
        return {contrast: inputs.further[contrast] for contrast in self.info.description.source_contrasts[1:]}

    def folds_for(self, visits: Sequence[Case]) -> tuple[list["Synthesizer"], str]:
        """The folds that left out the patient of these `visits`, or else those that used them least, and how."""
        splits = [_closest_use({split_in_model(fold.info, case) for case in visits}) for fold in self.folds]
        least = next(split for split in (TEST, "", VALIDATION, TRAIN) if split in splits)
        chosen = [fold for fold, split in zip(self.folds, splits, strict=True) if split == least]
        return chosen, "" if least == TEST else least

    def draw(self, inputs: Inputs) -> Iterator[Drawn]:
        """An image by each fold that left the patient out: one, unless the run never had this patient."""
        folds, trained_on = self.folds_for(inputs.visits)
        for fold in folds:
            synthesis = fold(inputs.source, self.further(inputs), force=inputs.force, registration="none")
            yield Drawn(synthesis.image, synthesis.warnings, trained_on)


class ResultsFolder:
    """Images that another tool made, one for each case, named after its subject.

    Args:
        name: What the tables call them.
        folder: Holds a volume file, or a DICOM folder, for each subject.
        target: The contrast that they show.
        cases: The cohort.
    """

    identity = "images from a folder"

    def __init__(self, name: str, folder: Path, target: Contrast, cases: Sequence[Case]) -> None:
        self.name, self._folder, self._target = name, folder, target
        if not folder.is_dir():
            raise MRSynthError(f"The results '{name}' need a folder, and {folder} is not one.")
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(folder.iterdir()):
            if is_volume_file(path) or path.is_dir():
                self._files[volume_stem(path).casefold()].append(path)
        self._owners = Counter(name.casefold() for name, _ in {(case.listed_as, case.subject) for case in cases})
        if not any(self._names(case) & self._files.keys() for case in cases):
            example = folder / f"{cases[0].name}.nii.gz"
            raise MRSynthError(f"{folder} holds no image of any subject. Name each after its subject, as in {example}.")

    def in_hounsfield_units(self, case: Case) -> bool:
        image = self._read(case)
        return in_hounsfield_units(image, calibrate(image, self._target.modality))

    def draw(self, inputs: Inputs) -> Iterator[Drawn]:
        """The case's image, which lies where its source does, or else on the grid of its acquired scan."""
        image = self._read(inputs.case)
        scan, mark = calibrate(image, self._target.modality), own_mark(image)
        moves = same_grid(image, inputs.acquired) and not same_grid(image, inputs.source)
        transform = inputs.transform if moves else sitk.Transform()
        extra, missing = _outside_each_other(scan, transform, inputs.calibration)
        # A tool may draw the holder too, or only the brain. But a head that has moved sticks out on one side and is
        # missing on the other.
        misplaced = min(extra, missing) > MOST_OUTSIDE
        warnings = [mismatch.enforce(inputs.force) for mismatch in self._mismatches(image, scan, misplaced)]
        if missing > MOST_MISSING:
            warnings.append("The image shows only part of the head, and the rest counts as an error.")
        image = image if mark else scan.image
        on_grid = image if same_grid(image, inputs.source) else resample(image, inputs.source, transform)
        yield Drawn(on_grid, (*(mark or UNKNOWN).warnings, *warnings))

    def _names(self, case: Case) -> set[str]:
        """The dataset's own spelling serves for a subject's first visit, unless another subject shares it."""
        is_plain = case.name == case.subject and self._owners[case.listed_as.casefold()] == 1
        return {case.name.casefold(), *[case.listed_as.casefold()] * is_plain}

    def _read(self, case: Case) -> sitk.Image:
        paths = sorted(path for name in self._names(case) for path in self._files.get(name, ()))
        if not paths:
            raise MRSynthError(f"{self._folder} holds no image named '{case.name}'.")
        if len(paths) > 1:
            raise MRSynthError(f"{paths[0]} and {paths[1]} are both images of {case.name}. Keep one of them.")
        image = read_volume(paths[0])
        if (mark := own_mark(image)) and mark.kind != "image":
            raise MRSynthError(f"{paths[0]} is a map of {mark.kind}. Give the synthetic image itself.")
        return image

    def _mismatches(self, image: sitk.Image, scan: Calibration, misplaced: bool) -> Iterator[Mismatch]:
        if (mark := own_mark(image)) and mark.contrast != self._target:
            yield Mismatch(f"The image in '{self.name}' is marked as {mark.label}.", "Correct the target")
        elif not mark and (fault := wrong_contrast(scan, self._target)):
            yield Mismatch(f"The image in '{self.name}' {fault}.", "Correct the target")
        if misplaced:
            cause = f"The head in '{self.name}' does not lie where the head in the source does."
            yield Mismatch(cause, "Save the images in the source's space or name their source with --source")


Method = TrainedModel | ResultsFolder


def _closest_use(splits: set[str]) -> str:
    return next((split for split in (TRAIN, VALIDATION, TEST) if split in splits), "")


def _outside_each_other(scan: Calibration, transform: sitk.Transform, source: Calibration) -> tuple[float, float]:
    """The share of the head in `scan` that lies well outside the source's, and the same the other way round."""
    moved = sitk.Resample(scan.head_mask(), source.image, transform, sitk.sitkNearestNeighbor)
    view = AxialView.of(moved)
    theirs = view.voxels[np.ix_(*map(source.head.positions, range(3)))] > 0
    if not theirs.any():
        return 1.0, 1.0
    return float(np.mean(~grow(source.head.mask, 2)[theirs])), float(np.mean(~grow(theirs, 2)[source.head.mask]))
