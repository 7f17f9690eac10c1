"""From cases to the slice cache. A case that is there already is not read again."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from mrsynth.calibration import Calibration, calibrate, wrong_contrast
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError, describe
from mrsynth.core.identity import content_digest
from mrsynth.core.progress import Progress
from mrsynth.datasets.pairing import PAIRED, SKIPPED, UNPAIRED
from mrsynth.datasets.scans import Case
from mrsynth.registration.align import RegistrationFailed
from mrsynth.registration.resampling import onto_grid
from mrsynth.synthesis.suitability import describe_sources
from mrsynth.training.data.cache import CALIBRATION, LABELS, Prepared, Slicing, Stack, key_of
from mrsynth.training.data.slicing import slice_case, slice_label_map
from mrsynth.training.data.stored_cases import CaseSlices, StoredCase, read_case, store_case
from mrsynth.volumes.provenance import provenance_of

TOO_SMALL = "No slice shows enough of a head. Check the voxel size."

log = logging.getLogger(__name__)

Outcomes = dict[str, tuple[str, str]]  # by case: its new status, and why
Group = tuple[str, ...]  # the contrasts that go into one stack; the last gives the grid


def data_key(cases: Sequence[Case], slicing: Slicing) -> str:
    """Changes with the scans' content, their subjects and their splits, but not with where they lie."""
    return key_of([(case.subject, case.split, _digests(case, slicing)) for case in cases if _digests(case, slicing)])


def prepare_cases(
    cases: Sequence[Case], folder: Path, slicing: Slicing, progress: Progress
) -> tuple[Prepared, Outcomes]:
    """Slice `cases` into the cache `folder`. One that cannot be used is named and left out, and the rest go on."""
    stacks: list[Stack] = []
    outcomes: Outcomes = {}
    splits, contents = dict[str, str](), dict[str, list[str]]()
    wanted = [case for case in cases if _digests(case, slicing)]
    for number, case in enumerate(wanted):
        progress(number / len(wanted), f"Preparing case {number + 1} of {len(wanted)}")
        stored = _stored(case, folder, slicing, outcomes)
        if stored and stored.stacks:
            source = case.scans.get(slicing.sources[0].contrast)
            source_scan = [str(source.path.absolute()), source.series] if source else []
            site = key_of(str(next(iter(case.scans.values())).site))
            stacks += [replace(stack, source_scan=source_scan, site=site) for stack in stored.stacks]
            splits[case.subject] = case.split
            contents.setdefault(case.subject, []).extend([*_digests(case, slicing).values(), *stored.contents])
    return Prepared(folder, data_key(cases, slicing), stacks, splits, contents), outcomes


def _stored(case: Case, folder: Path, slicing: Slicing, outcomes: Outcomes) -> StoredCase | None:
    """The case from the cache, where it is put first if need be. What went wrong is noted in `outcomes`."""
    key = key_of(slicing.key, CALIBRATION, _digests(case, slicing))
    if not (stored := read_case(folder, key, case.subject)):
        slicer = CaseSlicer(case, slicing)
        try:
            parts = slicer.parts()
        except (MRSynthError, OSError) as error:
            outcomes[case.name] = (SKIPPED, describe(error))
            log.warning("%s is left out: %s", case.name, describe(error))
            return None
        store_case(folder, key, parts, slicer.problem, slicer.contents)
        stored = read_case(folder, key, case.subject)
    if stored and stored.problem:
        paired = any(stack.has(*slicing.paired_contrasts) for stack in stored.stacks)
        outcomes[case.name] = (PAIRED if paired else UNPAIRED, stored.problem)
        log.warning("%s is not used %s: %s.", case.name, "in full" if paired else "as a pair", stored.problem)
    return stored


def _groups(case: Case, slicing: Slicing) -> list[Group]:
    sources, targets = slicing.pairing
    groups = [(*sources, *targets[::-1])]
    if slicing.simulated:
        # A real CT validates whichever of the targets were acquired with it.
        acquired = [name for name in slicing.target_contrasts if case.has(name)]
        groups += [(*slicing.source_contrasts, *acquired[::-1])] if acquired else []
        groups += [(LABELS,)] if slicing.label_maps else []
    return [group for group in groups if case.has(*group)] or _lone(case, slicing)


def _lone(case: Case, slicing: Slicing) -> list[Group]:
    return [(name,) for name in slicing.paired_contrasts if slicing.unpaired and case.has(name)]


def _digests(case: Case, slicing: Slicing) -> dict[str, str]:
    return {contrast: case.scans[contrast].digest for group in _groups(case, slicing) for contrast in group}


class CaseSlicer:
    """Reads, registers and slices one `case`, as the `slicing` asks. Each scan is read once."""

    def __init__(self, case: Case, slicing: Slicing) -> None:
        self.case, self.slicing = case, slicing
        self.problem = ""  # why some scans are not used
        self.contents: list[str] = []  # the digests of the voxels that were read
        self._scans: dict[str, Calibration] = {}

    def parts(self) -> list[CaseSlices]:
        """The case's stacks. Raises MRSynthError or OSError if one of its scans is unusable."""
        parts: list[CaseSlices] = []
        for group in _groups(self.case, self.slicing):
            if group == (LABELS,):
                parts += self._label_parts(is_all=not parts)
                continue
            try:
                parts.append(self._part(group))
            except RegistrationFailed as error:
                self.problem = f"its {' and '.join(group)} stay badly aligned ({str(error).partition('. ')[0]})"
                parts += map(self._part, _lone(self.case, self.slicing))
        return parts

    def _label_parts(self, is_all: bool) -> list[CaseSlices]:
        """Many datasets call a lesion mask labels.nii.gz. That must not cost the case its scans."""
        seed = int(self.case.scans[LABELS].digest, 16) % 2**63
        try:
            return slice_label_map(self._read(LABELS), self.slicing.preprocessing, seed)
        except MRSynthError as error:
            if is_all:
                raise
            self.problem = f"its labels are no map of the whole head ({str(error).rstrip('.')})"
            return []

    def _part(self, group: Group) -> CaseSlices:
        slicing = self.slicing
        acquired = {contrast: self._calibrated(contrast) for contrast in group}
        aligned = {contrast: self._aligned(scan, acquired[group[-1]]) for contrast, scan in acquired.items()}
        simulated = slicing.simulated and set(group) == set(slicing.paired_contrasts)
        slices = slice_case(aligned, slicing.scales, slicing.preprocessing, simulated)
        if not slices.usable:
            raise RegistrationFailed("No slice shows the same head in all") if group[1:] else MRSynthError(TOO_SMALL)
        if simulated:  # only the geometry holds for a CT
            measures = describe_sources({"t1": acquired["t1"]})
            return replace(slices, measures={name: value for name, value in measures.items() if name.endswith("_mm")})
        sources = {contrast: acquired[contrast] for contrast in slicing.source_contrasts if contrast in group}
        return replace(slices, measures=describe_sources(sources)) if sources else slices

    def _aligned(self, scan: Calibration, fixed: Calibration) -> Calibration:
        """On the first target's grid, so that this stays as sharp as it was acquired."""
        if scan is fixed:
            return scan
        moved = onto_grid(scan.image, fixed.image, self.slicing.registration, force=self.slicing.force)
        return scan if moved is scan.image else calibrate(moved, scan.modality)

    def _calibrated(self, contrast: str) -> Calibration:
        if contrast not in self._scans:
            image, path = self._read(contrast), self.case.scans[contrast].path
            try:
                self._scans[contrast] = scan = calibrate(image, Contrast(contrast).modality)
            except MRSynthError as error:
                raise MRSynthError(f"{path}: {error}") from error
            if fault := wrong_contrast(scan, Contrast(contrast)):
                raise MRSynthError(f"{path} {fault}.")
            if scan.windowed and self.slicing.scales[contrast] == "ct-hu":
                raise MRSynthError(f"{path} was saved with a window, so it cannot teach HU.")
        return self._scans[contrast]

    def _read(self, contrast: str) -> sitk.Image:
        image = self.case.scans[contrast].read()
        if provenance_of(image):
            raise MRSynthError(f"{self.case.scans[contrast].path} is synthetic.")
        self.contents.append(content_digest(image))
        return image
