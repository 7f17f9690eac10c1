"""What is compared over a cohort: models, cross-validation runs, and folders of another tool's images."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration
from mrsynth.calibration.morphology import dilate
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import two_patients
from mrsynth.core.notices import Notice, enforce, fault
from mrsynth.datasets.scans import TEST, TRAIN, VALIDATION, Case
from mrsynth.evaluation.case.alignment import WRONG_CONTRAST, Alignment, CaseSettings, contrast_faults
from mrsynth.evaluation.case.synthetic import SyntheticImage
from mrsynth.models.catalogue import find_model, fold_models
from mrsynth.models.description import ModelInfo
from mrsynth.models.patients import seen_by, split_in_model
from mrsynth.outputs import PathName, as_path
from mrsynth.registration.align import UNVERIFIED, RegistrationFailed, find_registration
from mrsynth.registration.resampling import movement_mm, resample
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.files import LoadedScan, read_scan
from mrsynth.volumes.formats import is_volume_file, volume_stem

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

MOST_OUTSIDE = 0.05  # of one image's head, beyond the other's head and a margin
MOST_MISSING = 0.15  # of the source's head; if another tool's image lacks more, the report says so
LEAST_SHIFT_MM = 2.0  # a smaller one may be the registration's own error

Prediction = tuple[sitk.Image, tuple[Notice, ...]]
"""A method's image of one case, on the source's grid, and its warnings."""


@dataclass(frozen=True)
class Inputs:
    """What a method may use to give its image of one case."""

    case: Case
    visits: Sequence[Case]  # all cases of this patient
    sources: Mapping[str, Calibration]  # by contrast, all on the grid of the first
    alignment: Alignment  # of the acquired scan
    settings: CaseSettings

    @property
    def source(self) -> Calibration:
        return next(iter(self.sources.values()))


class TrainedModel:
    """A model, or the models of a run with folds.

    Args:
        model: A model's name, its file, or its run's folder.
        target: Which of its targets is meant, if it has several.
        device: As for synthesis.
    """

    def __init__(self, model: PathName | ModelInfo, target: str | None, device: str) -> None:
        from mrsynth.synthesis.synthesizer import Synthesizer  # slow to import, and folders of results do not need it

        given = model if isinstance(model, str | ModelInfo) else as_path(model, "models")
        folds = [] if isinstance(given, ModelInfo) else fold_models(Path(given))
        infos = [find_model(fold, target) for fold in folds] or [find_model(given, target)]
        self.folds = [Synthesizer(info, device) for info in infos]
        self.info = self.folds[0].info
        self.name = folds[0].resolve().parents[1].name if folds else self.info.name
        self.identity = f"{len(folds)} folds" if folds else self.info.identity
        self.knows_its_patients = all(map(seen_by, infos))

    def is_windowed(self, case: Case) -> bool:
        return self.info.scaled_target.is_windowed_ct

    def further(self, inputs: Inputs) -> dict[str, Calibration]:
        """The scans of this model's other sources."""
        return {contrast: inputs.sources[contrast] for contrast in self.info.description.source_contrasts[1:]}

    def folds_for(self, visits: Sequence[Case]) -> tuple[list["Synthesizer"], str]:
        """The folds that left out the patient of these `visits`, or else those that used them least, and how."""
        splits = [_closest_use({split_in_model(fold.info, case) for case in visits}) for fold in self.folds]
        least = next(split for split in (TEST, "", VALIDATION, TRAIN) if split in splits)
        chosen = [fold for fold, split in zip(self.folds, splits, strict=True) if split == least]
        return chosen, "" if least == TEST else least

    def predict(self, inputs: Inputs) -> Iterator[Prediction]:
        """An image by each fold that left the patient out: one, unless the run never had this patient."""
        for fold in self.folds_for(inputs.visits)[0]:
            result = fold(inputs.source, self.further(inputs), allow=inputs.settings.allow, registration="none")
            yield result.image, result.warnings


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

    def is_windowed(self, case: Case) -> bool:
        return not self._read(case)[0].in_hounsfield_units

    def predict(self, inputs: Inputs) -> Iterator[Prediction]:
        """The case's image, wherever and on whatever grid the tool has left it."""
        image, loaded = self._read(inputs.case)
        people = {f"the {name} scan": scan.person for name, scan in inputs.case.scans.items()}
        strangers = two_patients({"the image": loaded.person} | people)
        warnings = enforce([*strangers, *loaded.notices], inputs.settings.allow)
        if (scan := image.calibration) is None:
            raise MRSynthError("The image shows no head.")
        notices = [] if image.mark else contrast_faults(scan, [self._target], "The image")
        if image.mark and image.mark.contrast != self._target:
            notices.append(fault(WRONG_CONTRAST, f"The image is marked as {image.mark.label}."))
        warnings += enforce(notices, inputs.settings.allow)
        transform, doubts = _place(scan, inputs)
        warnings += enforce([*doubts, *_outline_notices(scan, transform, inputs.source)], inputs.settings.allow)
        yield resample(image.image, inputs.source.image, transform), (*warnings, *image.warnings)

    def _names(self, case: Case) -> set[str]:
        """The dataset's own spelling serves for a subject's first visit, unless another subject shares it."""
        if case.name == case.subject and self._owners[case.listed_as.casefold()] == 1:
            return {case.name.casefold(), case.listed_as.casefold()}
        return {case.name.casefold()}

    def _read(self, case: Case) -> tuple[SyntheticImage, LoadedScan]:
        paths = sorted(path for name in self._names(case) for path in self._files.get(name, ()))
        if not paths:
            raise MRSynthError(f"{self._folder} holds no image named '{case.name}'.")
        if len(paths) > 1:
            raise MRSynthError(f"{paths[0]} and {paths[1]} are both images of {case.name}. Keep one of them.")
        scan = read_scan(paths[0])
        return SyntheticImage(scan.image, self._target.modality), scan


Method = TrainedModel | ResultsFolder


def _closest_use(splits: set[str]) -> str:
    return next((split for split in (TRAIN, VALIDATION, TEST) if split in splits), "")


def _place(image: Calibration, inputs: Inputs) -> tuple[sitk.Transform, list[Notice]]:
    """The transform from the source's points to those of another tool's `image`, which registration decides.

    An image that lies with the source, or with the acquired scan, is treated exactly as that scan is.
    """
    stays, acquired = sitk.Transform(), inputs.alignment
    if acquired.registered is None:  # the scans themselves were not registered
        return stays, []
    try:
        found = find_registration(inputs.source, image, brain=inputs.settings.brain).of_synthetic()
    except RegistrationFailed:
        return stays, []
    text = "Registration cannot confirm that the image shows the head of its source."
    notices = [Notice(one.code, text) if one.code == UNVERIFIED else one for one in found.notices]
    from_source, from_acquired = (
        movement_mm(sitk.CompositeTransform([place.GetInverse(), found.transform]), inputs.source.image)
        for place in (stays, acquired.registered)
    )
    if min(from_source, from_acquired) < LEAST_SHIFT_MM:
        return stays if from_source <= from_acquired else acquired.transform, notices
    text = f"The image lay over {LEAST_SHIFT_MM:g} mm from its source, and was registered to it."
    return found.transform, [*notices, Notice("shifted", text)]


def _outline_notices(image: Calibration, transform: sitk.Transform, source: Calibration) -> Iterator[Notice]:
    view = AxialView.of(sitk.Resample(image.head_mask(), source.image, transform, sitk.sitkNearestNeighbor))
    theirs, ours = view.voxels[np.ix_(*map(source.head.positions, range(3)))] > 0, source.head.mask
    extra, missing = np.mean(~dilate(ours, 2)[theirs]) if theirs.any() else 1, np.mean(~dilate(theirs, 2)[ours])
    # A tool may draw the holder too, or only the brain. But a head that has moved sticks out on one side and is
    # missing on the other.
    if min(extra, missing) > MOST_OUTSIDE:
        yield fault("misplaced", "The head in the image does not lie where the head in the source does.")
    if missing > MOST_MISSING:
        yield Notice("partial-image", "The image shows only part of the head, and the rest counts as an error.")
