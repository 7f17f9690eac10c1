"""From cases to the slice cache, by the preprocessing that synthesis uses. A stored case is not read again."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

import numpy as np
import SimpleITK as sitk

from mrsynth import __version__
from mrsynth.calibration import Calibration, calibrate, wrong_contrast
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import Hint, MRSynthError, describe
from mrsynth.core.identity import content_digest
from mrsynth.core.notices import FailedCheck
from mrsynth.core.progress import Progress
from mrsynth.core.scales import MR_WINDOW, IntensityScale
from mrsynth.datasets.pairing import PAIRED, SKIPPED, UNPAIRED, Status
from mrsynth.datasets.scans import Case, GivenSplit
from mrsynth.models.description import Preprocessing
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.intensity import network_slices
from mrsynth.registration.align import RegistrationFailed, TooThin
from mrsynth.registration.resampling import registered, same_grid
from mrsynth.synthesis.suitability import describe_sources
from mrsynth.training.data.cache import (
    HEAD,
    LABELS,
    CaseSlices,
    Prepared,
    Slicing,
    Stack,
    StoredCase,
    key_of,
    read_case,
    store_case,
)
from mrsynth.training.simulation.anatomy import tissue_maps
from mrsynth.volumes.provenance import provenance_of

LEAST_HEAD_MM2 = 2500.0
LEAST_OVERLAP = 0.9  # of the heads' mean area: below it, one scan ends within the slice
TOO_SMALL = "No slice shows enough of a head. Check the voxel size."
UNCHECKED = "Too thin to register, so the scans were taken as they lie on their shared grid."

log = logging.getLogger(__name__)

Outcomes = dict[str, tuple[Status, str]]  # by case: its new status, and why
Group = tuple[str, ...]  # the contrasts that go into one stack; the last gives the grid
Hashed = tuple[Case, dict[str, str]]  # with the digests of the scans that are used, by contrast


def readable_cases(cases: Sequence[Case], slicing: Slicing) -> tuple[list[Hashed], Outcomes]:
    """The `cases` that this `slicing` wants, with their digests; and the outcomes of those that cannot be opened."""
    readable: list[Hashed] = []
    outcomes: Outcomes = {}
    for case in cases:
        try:
            if digests := {name: case.scans[name].digest for group in _groups(case, slicing) for name in group}:
                readable.append((case, digests))
        except (MRSynthError, OSError) as error:
            outcomes[case.name] = _left_out(case, error)
    return readable, outcomes


def data_key(cases: Sequence[Hashed]) -> str:
    """Changes with the scans' content, their subjects and their splits, but not with where they lie."""
    return key_of([(case.subject, case.split, digests) for case, digests in cases])


def prepare_cases(
    cases: Sequence[Case], folder: Path, slicing: Slicing, progress: Progress
) -> tuple[Prepared, Outcomes]:
    """Slice `cases` into the cache `folder`. One that cannot be used is named and left out, and the rest go on."""
    stacks: list[Stack] = []
    splits, contents = dict[str, GivenSplit](), dict[str, list[str]]()
    warned = defaultdict[str, list[str]](list)
    wanted, outcomes = readable_cases(cases, slicing)
    for number, (case, digests) in enumerate(wanted):
        progress(number / len(wanted), f"Preparing case {number + 1} of {len(wanted)}")
        stored = _stored(case, key_of(slicing.key, __version__, digests), folder, slicing, outcomes)
        if stored and stored.stacks:
            source = case.scans.get(slicing.sources[0].contrast)
            source_scan = [str(source.path.absolute()), source.series] if source else []
            site = key_of(str(next(iter(case.scans.values())).site))
            stacks += [replace(stack, source_scan=source_scan, site=site) for stack in stored.stacks]
            splits[case.subject] = case.split
            contents.setdefault(case.subject, []).extend([*digests.values(), *stored.contents])
            for warning in {warning for stack in stored.stacks for warning in stack.warnings}:
                warned[warning].append(case.name)
    for warning, names in warned.items():
        log.warning("%s: %s", shorten(", ".join(names), 200), warning)
    return Prepared(folder, data_key(wanted), stacks, splits, contents), outcomes


def _stored(case: Case, key: str, folder: Path, slicing: Slicing, outcomes: Outcomes) -> StoredCase | None:
    """The case from the cache, where it is put first if need be. What went wrong is noted in `outcomes`."""
    if not (stored := read_case(folder, key, case.subject)):
        slicer = CaseSlicer(case, slicing)
        try:
            parts = slicer.parts()
        except (MRSynthError, OSError) as error:
            outcomes[case.name] = _left_out(case, error)
            return None
        store_case(folder, key, parts, slicer.problem, slicer.contents, slicer.faults)
        stored = read_case(folder, key, case.subject)
    if stored and stored.problem:
        paired = any(stack.has(*slicing.paired_contrasts) for stack in stored.stacks)
        outcomes[case.name] = (PAIRED if paired else UNPAIRED, stored.problem)
        hint = Hint("allow", "keep the pair", stored.faults) if stored.faults else None
        use = "in full" if paired else "as a pair"
        log.warning("%s is not used %s: %s.", case.name, use, stored.problem, extra={"hint": hint})
    return stored


def _left_out(case: Case, error: Exception) -> tuple[Status, str]:
    log.warning("%s is left out: %s", case.name, describe(error))
    return SKIPPED, describe(error)


def _groups(case: Case, slicing: Slicing) -> list[Group]:
    if slicing.first_model:
        return [(LABELS,)] if case.has(LABELS) else []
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


class CaseSlicer:
    """Reads, registers and slices one `case`, as the `slicing` asks. Each scan is read once."""

    def __init__(self, case: Case, slicing: Slicing) -> None:
        self.case, self.slicing = case, slicing
        self.problem = ""  # why some scans are not used
        self.faults: Sequence[str] = ()  # the codes behind that, if they can be allowed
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
            except (RegistrationFailed, FailedCheck) as error:
                self.problem = f"its {' and '.join(group)} stay badly aligned. {str(error).rstrip('.')}"
                self.faults = error.codes if isinstance(error, FailedCheck) else ()
                parts += map(self._part, _lone(self.case, self.slicing))
        return parts

    def _label_parts(self, is_all: bool) -> list[CaseSlices]:
        """Many datasets call a lesion mask labels.nii.gz. That must not cost the case its scans."""
        seed = int(self.case.scans[LABELS].digest, 16) % 2**63
        if first := self.slicing.first_model:
            from mrsynth.training.data.whole_slicing import slice_whole_heads  # no other slicing needs torch

            return list(slice_whole_heads(self._read(LABELS), first, self.slicing.preprocessing, seed))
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
        aligned, warnings = {}, list[str]()
        for contrast in group:
            aligned[contrast], own = self._aligned(contrast, acquired[group[-1]])
            warnings += own
        simulated = slicing.simulated and set(group) == set(slicing.paired_contrasts)
        slices = replace(slice_case(aligned, slicing.scales, slicing.preprocessing, simulated), warnings=warnings)
        if not slices.usable:
            raise RegistrationFailed("No slice shows the same head in all") if group[1:] else MRSynthError(TOO_SMALL)
        if simulated:  # only the geometry holds for a CT
            measures = describe_sources({"t1": acquired["t1"]})
            return replace(slices, measures={name: value for name, value in measures.items() if name.endswith("_mm")})
        sources = {contrast: acquired[contrast] for contrast in slicing.source_contrasts if contrast in group}
        return replace(slices, measures=describe_sources(sources)) if sources else slices

    def _aligned(self, contrast: str, fixed: Calibration) -> tuple[Calibration, Sequence[str]]:
        """On the first target's grid, so that this stays as sharp as it was acquired; and the warnings."""
        if (scan := self._calibrated(contrast)) is fixed:
            return scan, ()
        try:
            moved, warnings = registered(scan.image, fixed.image, self.slicing.registration, allow=self.slicing.allow)
        except TooThin:
            if not same_grid(scan.image, fixed.image):
                raise
            return scan, [UNCHECKED]
        return scan if moved is scan.image else calibrate(moved, Contrast(contrast)), warnings

    def _calibrated(self, contrast: str) -> Calibration:
        targets = self.slicing.targets
        if contrast not in self._scans:
            image, path = self._read(contrast), self.case.scans[contrast].path
            try:
                self._scans[contrast] = scan = calibrate(image, Contrast(contrast))
            except MRSynthError as error:
                raise MRSynthError(f"{path}: {error}") from error
            if fault := wrong_contrast(scan, Contrast(contrast)):
                raise MRSynthError(f"{path} {fault}.")
            if scan.windowed and any(one.contrast == contrast and one.in_hounsfield_units for one in targets):
                remedy = "Use the original CT, or set slices.ct_target_scale to ct-window."
                raise MRSynthError(f"{path} was saved with a window, so it cannot teach HU. {remedy}")
        return self._scans[contrast]

    def _read(self, contrast: str) -> sitk.Image:
        image = self.case.scans[contrast].read()
        if provenance_of(image):
            raise MRSynthError(f"{self.case.scans[contrast].path} is synthetic.")
        self.contents.append(content_digest(image))
        return image


def slice_case(
    scans: Mapping[str, Calibration],
    scales: Mapping[str, IntensityScale],
    settings: Preprocessing,
    simulated: bool = False,
) -> CaseSlices:
    """A channel for each scan, and one for the head.

    Args:
        scans: One or more on one grid, by contrast. The last places the slice grid.
        scales: The intensity scale of each contrast.
        settings: The geometry of the slices.
        simulated: Add the tissue maps that a CT is drawn from. The scans must include a T1 and a T2.
    """
    *_, last = scans
    grid = SliceGrid.around(scans[last].view, scans[last].head, settings)
    weights = {contrast: replace(grid, head=scan.head).head_weight() for contrast, scan in scans.items()}
    channels = {name: network_slices(scan, scales[name], grid, weights[name]) for name, scan in scans.items()}
    shared = np.minimum.reduce(list(weights.values())).sum(axis=(1, 2))
    mean = np.mean([weight.sum(axis=(1, 2)) for weight in weights.values()], axis=0)
    usable = np.flatnonzero((shared >= LEAST_OVERLAP * mean) & (shared * settings.pixel_mm**2 >= LEAST_HEAD_MM2))
    channels[HEAD] = weights[last]
    if simulated:
        in_medians = {contrast: (channels[contrast] + 1) * MR_WINDOW / 2 for contrast in scans}
        channels |= tissue_maps(in_medians, weights[last] > 0.5, grid.spacing)
    return CaseSlices(channels, usable.tolist(), grid.neighbour_step)


def slice_label_map(labels: sitk.Image, settings: Preprocessing, seed: int) -> list[CaseSlices]:
    """The stacks that the simulator makes of a FreeSurfer-style label map, posed at random from the `seed`."""
    from mrsynth.training.simulation.label_maps import label_stacks

    # Only the axes are reordered, to superior, posterior, left: labels must never be interpolated.
    upright = sitk.DICOMOrient(labels, "LPS")
    stacks = label_stacks(sitk.GetArrayFromImage(upright), upright.GetSpacing()[::-1], settings, seed)
    return [CaseSlices(channels) for channels in stacks]
