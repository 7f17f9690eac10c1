"""Whether an acquired scan belongs to the scan that it is compared with, and how it is laid over that."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import SimpleITK as sitk

from mrsynth.calibration import Calibration, wrong_contrast
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.notices import Notice, enforce, fault
from mrsynth.core.progress import Progress, silent
from mrsynth.registration.align import NO_MATCH, UNVERIFIED, RegistrationFailed, TooThin, find_registration
from mrsynth.registration.resampling import movement_mm, same_grid
from mrsynth.volumes.provenance import provenance_of

AlignmentKind = Literal["auto", "rigid", "affine", "aligned"]
MaskSpace = Literal["acquired", "source"]
WRONG_CONTRAST = "wrong-contrast"
TRUSTED_MM = 5.0  # a shared grid is believed unless registration moves the head further
AS_STORED = "as stored, on one grid"
TOO_THIN = Notice(
    "too-thin",
    "Scans that are too thin to register were taken as aligned, and as one person's, because they share a grid.",
)


@dataclass(frozen=True)
class CaseSettings:
    """The arguments that `evaluate` and `compare` share. A transform may stand for the kind of `alignment`."""

    alignment: AlignmentKind | sitk.Transform = "auto"
    brain: bool = False
    mask_space: MaskSpace | None = None
    allow: Collection[str] = ()

    def __post_init__(self) -> None:
        kinds, spaces = get_args(AlignmentKind), get_args(MaskSpace)
        if not isinstance(self.alignment, sitk.Transform) and self.alignment not in kinds:
            raise MRSynthError(f"The alignment is one of {', '.join(kinds)}, not {self.alignment!r}.")
        if self.mask_space not in (None, *spaces):
            raise MRSynthError(f"The masks' space is {' or '.join(spaces)}, not {self.mask_space!r}.")


@dataclass(frozen=True)
class Alignment:
    """Both transforms lead from the fixed scan's points to the moving one's, in LPS."""

    text: str
    transform: sitk.Transform = field(default_factory=sitk.Transform)  # the one to use
    registered: sitk.Transform | None = None  # what registration found, even if a shared grid was believed instead
    warnings: tuple[Notice, ...] = ()


def align_case(
    fixed: Calibration | sitk.Image,
    acquired: Calibration,
    contrasts: Sequence[Contrast],
    settings: CaseSettings,
    notices: Iterable[Notice] = (),
    progress: Progress = silent,
    *,
    fixed_is_synthetic: bool = False,
) -> Alignment:
    """Check an acquired scan and lay it over `fixed`. A fault that is not allowed raises `FailedCheck`.

    Args:
        fixed: The source, or else the synthetic image.
        acquired: The scan that moves.
        contrasts: It must show one of these.
        settings: How to align, and what to allow.
        notices: What the headers say against the two belonging together.
        progress: Hears how far the work is.
        fixed_is_synthetic: Then a stranger's head gives only a warning, since a true pair often looks like one.
    """
    warnings = enforce([*notices, *_faults(acquired, contrasts)], settings.allow)
    found = _find(fixed, acquired, settings, fixed_is_synthetic, progress)
    return replace(found, warnings=warnings + enforce(found.warnings, settings.allow))


def contrast_faults(scan: Calibration, contrasts: Sequence[Contrast], name: str) -> list[Notice]:
    """A fault if the `scan`, which the text calls `name`, certainly shows none of the `contrasts`."""
    reasons = [wrong_contrast(scan, contrast) for contrast in contrasts]
    return [fault(WRONG_CONTRAST, f"{name} {reasons[0]}.")] if all(reasons) else []


def _faults(acquired: Calibration, contrasts: Sequence[Contrast]) -> list[Notice]:
    if provenance_of(acquired.image):
        text = "The acquired scan is itself synthetic, so figures say nothing of accuracy. Are the two exchanged?"
        return [fault("acquired-is-synthetic", text)]
    return contrast_faults(acquired, contrasts, "The acquired scan")


def _find(
    fixed: Calibration | sitk.Image, moving: Calibration, settings: CaseSettings, synthetic: bool, progress: Progress
) -> Alignment:
    how = settings.alignment
    if isinstance(how, sitk.Transform):
        return Alignment("by the given transform", how)
    if how == "aligned":
        return Alignment("taken as already aligned")
    grid = fixed.image if isinstance(fixed, Calibration) else fixed
    kind, shared = "rigid" if how == "auto" else how, how == "auto" and same_grid(grid, moving.image)
    try:
        found = find_registration(fixed, moving, kind, settings.brain, progress)
    except RegistrationFailed as failure:
        if not shared:
            raise
        notice = TOO_THIN if isinstance(failure, TooThin) else fault(NO_MATCH, str(failure))
        return Alignment(AS_STORED, warnings=(notice,))
    notices = tuple(
        Notice(one.code, one, hint=Hint("source", "check it")) if one.code == UNVERIFIED else one
        for one in (found.of_synthetic() if synthetic else found).notices
    )
    registered = Alignment(f"by {kind} registration", found.transform, found.transform, notices)
    if not shared:
        return registered
    if any(notice.code != UNVERIFIED for notice in notices):
        return Alignment(AS_STORED, warnings=notices)
    if (moved := movement_mm(found.transform, grid)) > TRUSTED_MM:
        return replace(registered, text=f"{registered.text}, which moved it {moved:.1f} mm on the shared grid")
    return Alignment(
        f"{AS_STORED} (registration would move it {moved:.1f} mm)", sitk.Transform(), found.transform, notices
    )
