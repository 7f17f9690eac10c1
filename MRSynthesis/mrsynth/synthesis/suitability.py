"""Whether scans suit a model. What is certainly wrong is refused; what is only doubtful gives a warning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import HAS_BRIGHT_FLUID, Calibration, calibrate, modality_of
from mrsynth.calibration.head import Head, step_ratio
from mrsynth.calibration.morphology import local_mean
from mrsynth.calibration.quality.artefacts import spoiled_slices
from mrsynth.calibration.quality.noise import noise_of
from mrsynth.calibration.quality.posture import posture_of
from mrsynth.calibration.quality.weighting import BRIGHT_TAIL, fluid_phrase, measure_fluid
from mrsynth.calibration.thresholds import USUAL_STEP_RATIO
from mrsynth.core.contrasts import CT
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice, Severity, fault
from mrsynth.models.description import Description, ModelInfo, measure_name
from mrsynth.volumes.provenance import provenance_of

# Against the smallest and largest training head. A premature baby's is 0.4 of an adult's; hydrocephalus reaches 1.3.
POSSIBLE_SIZE = (0.3, 1.6)
USUAL_SIZE = (0.75, 1.25)
SPARE_HEIGHT_MM = 25.0
LEAST_RANGE_MM = 180.0  # below the vertex: all of an adult's brain, however few slices a model was trained on
LEAST_EVENNESS = 0.4  # of brain in CT; for MR, the training scans say
MOST_SATURATED = 0.15  # share of an MR's head at its highest value; in a picture of a CT, that is the skull
NOISY_HU = 12.0  # on the model's slice grid
LEAST_SIDE = 4  # of an axial slice, in coarse voxels
# Asymmetry from left to right, over the least along another axis. A head that lies turned reaches 1.2.
ODD_ASYMMETRY, IMPOSSIBLE_ASYMMETRY = 1.35, 1.8
LEAST_ASYMMETRY = 0.1
MOST_UPWARD, MOST_BACKWARD = 0.03, 0.05  # of the skull base; in real heads it points down, and at most 0.03 backward


class Unsuitable(MRSynthError):
    """The source is certainly wrong for the model. Forcing overrides this."""


@dataclass(frozen=True)
class Verdict:
    """What speaks against running a model on some scans.

    Attributes:
        notices: Faults and warnings.
        head: Of the first source, as far down as the model can draw it.
    """

    notices: tuple[Notice, ...]
    head: Head

    @property
    def faults(self) -> tuple[Notice, ...]:
        return tuple(notice for notice in self.notices if notice.severity is Severity.FAULT)

    @property
    def doubts(self) -> tuple[Notice, ...]:
        return tuple(notice for notice in self.notices if notice.severity is not Severity.FAULT)

    def enforce(self, force: bool) -> tuple[str, ...]:
        """The warnings that stay on the result. Without `force`, a fault raises `Unsuitable`."""
        if self.faults and not force:
            raise Unsuitable(f"{self.faults[0]}\nForce the synthesis (--force) only if you know better.")
        return tuple(f"Forced: {fault}" for fault in self.faults) + self.doubts


def describe_sources(scans: Mapping[str, Calibration]) -> dict[str, float]:
    """The measures of one case's `scans`, which are given by contrast and in the order of the model's sources.

    A model's `statistics` hold the least and greatest of each in its training.
    """
    described: dict[str, float] = {}
    for index, scan in enumerate(scans.values()):
        measures = {"size_mm": scan.head.size_mm, "height_mm": scan.head.height_mm, "evenness": _evenness(scan)}
        if scan.modality is not CT:
            measures["tail"] = measure_fluid(scan.head).tail
        described |= {measure_name(name, index): value for name, value in measures.items()}
    return described


def judge_sources(scans: Sequence[Calibration], model: Description) -> Verdict:
    """Whether `scans`, one for each of the `model`'s sources and in their order, suit it."""
    findings = []
    for scan, contrast in zip(scans, model.source_contrasts, strict=True):
        name = f"{contrast.label} scan: " if len(scans) > 1 else ""
        findings += [notice.prefixed(name) for notice in _findings(scan, model.of_source(contrast))]
    head, range_mm = _within_range(scans[0].head, model)
    if head.cut:
        text = f"The scan goes on below the head. What lies over {range_mm:.0f} mm below its top is left blank."
        findings.append(Notice("below-head", f"{text} The model was not trained on the neck or the trunk."))
    return Verdict(tuple(findings), head)


def best_model(image: sitk.Image, models: Sequence[ModelInfo]) -> ModelInfo | None:
    """The first of the `models` with the fewest doubts about `image` as its only source; None if all would refuse."""
    try:
        scan = calibrate(image)
    except MRSynthError:
        return None
    single = [model for model in models if len(model.description.sources) == 1]
    verdicts = [(judge_sources([scan], model.description), model) for model in single]
    fitting = [(len(verdict.doubts), model) for verdict, model in verdicts if not verdict.faults]
    return min(fitting, key=lambda pair: pair[0])[1] if fitting else None


def _findings(scan: Calibration, model: Description) -> Iterable[Notice]:
    if provenance_of(scan.image):
        yield fault("already-synthetic", "The input is already synthetic. Use the acquired scan that it was made from.")
    if min(scan.head.mask.shape[1:]) < LEAST_SIDE:
        yield fault(
            "not-axial", "The input is only a few sagittal or coronal slices, and the models work on axial ones."
        )
    elif scan.modality is not model.source.modality:
        yield _wrong_modality(scan, model)
    else:
        yield from _size(scan.head, model)
        yield from _geometry(scan)
        yield from _likeness(scan, model)
        yield from _ct_quality(scan, model) if scan.modality is CT else _mr_weighting(scan, model)


def _within_range(head: Head, model: Description) -> tuple[Head, float]:
    """The part of the `head` that the `model` can draw, and its height."""
    trained_mm = model.statistics.get("height_mm", [0, np.inf])[1] + SPARE_HEIGHT_MM
    range_mm = max(trained_mm, LEAST_RANGE_MM, 1.05 * head.size_mm)
    beyond = head.depths >= range_mm
    # If the slice step is too large, what seems to be the neck is brain.
    if not head.areas[beyond].any() or (step_ratio(head) or 1) > USUAL_STEP_RATIO[1]:
        return head, head.height_mm
    return replace(head, mask=head.mask & ~beyond[:, None, None], cut=True), range_mm


def _wrong_modality(scan: Calibration, model: Description) -> Notice:
    if scan.modality is CT:
        return fault(
            "wrong-modality",
            f"The input is a CT, but this model takes a {model.source.label} image. Choose a CT model.",
        )
    return fault(
        "wrong-modality",
        f"The input is not a CT in Hounsfield units: its brain reads {scan.zero + scan.level:.4g}, not about 30. "
        "For an MR, choose an MR model. For a CT that was rescaled or saved as a picture of a window, load the "
        "original DICOM series.",
    )


def _size(head: Head, model: Description) -> Iterable[Notice]:
    if "size_mm" not in model.statistics:
        return
    size, (least, most) = head.size_mm, model.statistics["size_mm"]
    text = f"The head measures {size:.3g} mm across, and the model's training heads {least:.0f} to {most:.0f} mm."
    if not POSSIBLE_SIZE[0] * least <= size <= POSSIBLE_SIZE[1] * most:
        yield fault("head-size", f"{text} Check that it is a head, and the voxel size in the header.")
    elif not USUAL_SIZE[0] * least <= size <= USUAL_SIZE[1] * most:
        yield Notice("head-size", text)


def _geometry(scan: Calibration) -> Iterable[Notice]:
    """At most one finding, since each fault of the header also upsets the later measures."""
    advice = "Check the orientation in the header, which is lost when a bare array is saved."
    posture, ratio, step = posture_of(scan), step_ratio(scan.head), scan.view.spacing[0]
    if posture and posture.asymmetry[2] > max(LEAST_ASYMMETRY, ODD_ASYMMETRY * posture.asymmetry.min()):
        seen = "top to bottom" if posture.asymmetry.argmin() == 0 else "front to back"
        text = f"The head is symmetric from what the header calls {seen}, and not from left to right. {advice}"
        yield Notice(
            "orientation",
            text,
            Severity.FAULT
            if posture.asymmetry[2] > IMPOSSIBLE_ASYMMETRY * posture.asymmetry.min()
            else Severity.WARNING,
        )
    elif ratio and not USUAL_STEP_RATIO[0] <= ratio <= USUAL_STEP_RATIO[1]:
        yield Notice(
            "slice-step",
            f"The header puts the slices {step:.3g} mm apart, but the shape of the head suggests about "
            f"{step / ratio:.2g} mm. Check the voxel size in the header.",
        )
    elif posture and posture.on_end:
        yield Notice("orientation", f"The slices that the header calls axial seem to be coronal. {advice}")
    elif posture and posture.skull_base[0] > MOST_UPWARD:
        yield Notice("orientation", f"The head seems to be upside down. {advice}")
    elif posture and posture.skull_base[1] > MOST_BACKWARD:
        yield Notice("orientation", f"The head seems to be back to front. {advice}")


def _evenness(scan: Calibration) -> float:
    """The share of the deep tissue that lies near its median, as brain does, in the slice where it is greatest."""
    slices = scan.head.wide_slices()
    planes = zip(local_mean(scan.standard_voxels[slices]), scan.head.deep(slices), strict=True)
    samples = [(plane[deep], np.median(plane[deep])) for plane, deep in planes if deep.any()]
    return max(float(np.mean(np.abs(values - level) < 0.3 * abs(level))) for values, level in samples)


def _likeness(scan: Calibration, model: Description) -> Iterable[Notice]:
    least = LEAST_EVENNESS if scan.modality is CT else 0.7 * model.statistics.get("evenness", [0])[0]
    # Noise alone makes a CT uneven, and a few slices through the skull base make any scan so.
    if _evenness(scan) < (least / 2 if scan.head.is_short else least):
        yield Notice("unlike-training", "The input does not look much like the heads that the model was trained on.")


def _mr_weighting(scan: Calibration, model: Description) -> Iterable[Notice]:
    if scan.zero_is_guessed:
        yield Notice(
            "standardised",
            "The brain was standardised within a mask, so the level of no signal had to be estimated. "
            "Use the scan from before that normalisation if you have it.",
        )
    if scan.stripped and modality_of(scan.image) is CT:
        yield Notice(
            "maybe-ct",
            f"The brain has no skull and reads {scan.level:.0f}, as it would in a CT. Check that it is an MR.",
        )
    inside = scan.head.voxels[scan.head.mask]
    if np.mean(inside == inside.max()) > MOST_SATURATED:
        yield Notice(
            "maybe-ct", "Much of the head is clipped at the highest value, as in a picture of a CT. Check the input."
        )
    if "tail" not in model.statistics:
        return
    least, most = model.statistics["tail"]
    # Where the training scans do not agree, the contrast's name decides: one odd scan must not switch the check off.
    disagree = least <= 0 and most >= BRIGHT_TAIL
    bright = HAS_BRIGHT_FLUID.get(model.source) if disagree else least > 0
    if bright is None:
        return
    fluid = measure_fluid(scan.head)
    trained = f"but was {'bright' if bright else 'dark'} in the {model.source.label} scans that trained this model"
    advice = "Check the input's contrast, or choose another model."
    if fluid.is_flat and max(-least, most) > 2 * BRIGHT_TAIL:
        yield Notice("wrong-contrast", f"Fluid looks like brain, as on a proton-density image, {trained}. {advice}")
    elif fluid.contradicts(bright):
        certain = fluid.contradicts(bright, plainly=True)
        yield Notice(
            "wrong-contrast",
            f"Fluid looks {fluid_phrase(not bright)}, {trained}. {advice}",
            Severity.FAULT if certain else Severity.WARNING,
        )


def _ct_quality(scan: Calibration, model: Description) -> Iterable[Notice]:
    head, settings = scan.head, model.preprocessing
    averaged = np.array([settings.slab_mm, settings.pixel_mm, settings.pixel_mm]) / scan.view.spacing
    slices = head.wide_slices()
    brain = head.deep(slices) if scan.cranium is None else head.deep(slices) & scan.cranium[slices]
    if noise_of(head.voxels[slices], brain) > NOISY_HU * np.sqrt(averaged.clip(1).prod()):
        yield Notice(
            "noise", "The CT is very noisy, so the result is coarse. Use a soft-tissue kernel's series if there is one."
        )
    for cause, spoiled in zip(("Metal lies in", "Heavy streak artefact crosses"), spoiled_slices(scan), strict=True):
        if spoiled:
            yield Notice(
                "metal" if "Metal" in cause else "streaks",
                f"{cause} {_slice_names(spoiled)} of {len(scan.view.voxels)}, counted from the lowest. "
                "Do not trust the result there: a streak can be drawn as a cleft or a lesion.",
            )


def _slice_names(indices: list[int]) -> str:
    """As in "axial slices 3 to 5 and 9", counted from 1."""
    runs = [[index + 1 for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    *others, last = (f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"axial slice{'s' * (len(indices) > 1)} {', '.join(others)}{' and ' * bool(others)}{last}"
