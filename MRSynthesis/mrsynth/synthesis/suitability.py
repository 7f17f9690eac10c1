"""Whether scans suit a model. What is certainly wrong is refused; what is only doubtful gives a warning."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import HAS_BRIGHT_FLUID, Calibration, calibrate, has_modality, modality_of
from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.head import Head, step_ratio
from mrsynth.calibration.header import declared_modality, declares_head
from mrsynth.calibration.morphology import local_mean, within
from mrsynth.calibration.mr import shows_skull
from mrsynth.calibration.quality.artefacts import quality_notices
from mrsynth.calibration.quality.posture import ONE_SIDE, geometry_notice
from mrsynth.calibration.quality.weighting import fluid_phrase, measure_fluid
from mrsynth.core.contrasts import CT, MR
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice, Severity, fault
from mrsynth.core.scales import BRAIN_HU
from mrsynth.models.description import Description, ModelInfo, measure_name
from mrsynth.volumes.provenance import provenance_of

LEAST_SIDE = 4  # of an axial slice, in coarse voxels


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


def describe_sources(scans: Mapping[str, Calibration]) -> dict[str, float]:
    """The measures of one case's `scans`, which are given by contrast and in the order of the model's sources.

    A model's `statistics` hold the least and greatest of each in its training.
    """
    described: dict[str, float] = {}
    for index, scan in enumerate(scans.values()):
        measures = {"size_mm": scan.head.size_mm, "height_mm": scan.head.height_mm, "evenness": _evenness(scan)}
        if scan.modality is not CT:
            measures["tail"] = measure_fluid(scan.head, scan.level).tail
        described |= {measure_name(name, index): value for name, value in measures.items()}
    return described


def judge_sources(scans: Sequence[Calibration], model: Description) -> Verdict:
    """Whether `scans`, one for each of the `model`'s sources and in their order, suit it."""
    notices = []
    for scan, contrast in zip(scans, model.source_contrasts, strict=True):
        name = f"{contrast.label} scan: " if len(scans) > 1 else ""
        notices += [notice.prefixed(name) for notice in _notices(scan, model.of_source(contrast))]
    head = _within_range(scans[0], model)
    if head.cut:
        text = f"The scan goes on below the head. What lies over {head.height_mm:.0f} mm below its top is left blank."
        notices.append(Notice("below-head", f"{text} The model was not trained on the neck or the trunk."))
    if head.trimmed:
        text = "The body reaches far to the side of the brain, as with a raised arm. That part is left blank."
        notices.append(Notice("beside-head", text))
    return Verdict(tuple(notices), head)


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


def _notices(scan: Calibration, model: Description) -> Iterator[Notice]:
    """A scan that is not what the model takes upsets every later measure, so only its first fault is named."""
    if provenance_of(scan.image):
        yield fault("already-synthetic", "The input is already synthetic. Use the acquired scan that it was made from.")
    if min(scan.head.mask.shape[1:]) < LEAST_SIDE:
        yield fault(
            "not-axial", "The input is only a few sagittal or coronal slices, and the models work on axial ones."
        )
    elif declares_head(scan.image) is False:
        yield fault("no-head", "The scan shows no head, says its header: it names another part of the body.")
    elif not has_modality(scan, model.source):
        yield fault("wrong-modality", _wrong_modality(scan, model))
    elif len(scan.view.voxels) > 1 and not within(step := scan.view.spacing[0], limit.POSSIBLE_STEP_MM):
        text = f"The header puts the slices {step:.3g} mm apart, which no scanner does. Check its voxel size."
        yield fault("slice-step", text)
    elif _shows_no_head(scan):
        text = "The scan shows no head: no skull with a brain in it was found. Check that it is the right series."
        yield Notice("no-head", text, Severity.WARNING if declares_head(scan.image) else Severity.FAULT)
    else:
        geometry, settings = geometry_notice(scan), model.preprocessing
        if geometry is not ONE_SIDE:
            yield from _size(scan.head, model)
        if geometry:
            yield geometry
        spoiled = list(quality_notices(scan, (settings.slab_mm, settings.pixel_mm, settings.pixel_mm)))
        yield from spoiled
        if not any(notice.code in ("noise", "rounded") for notice in spoiled):  # either makes any head uneven
            yield from _likeness(scan, model)
        if scan.modality is not CT:
            yield from _mr_weighting(scan, model)


def _within_range(scan: Calibration, model: Description) -> Head:
    """The part of the head that the `model` can draw."""
    head, trained_mm = scan.head, model.statistics.get("height_mm", [0, np.inf])[1] + limit.SPARE_HEIGHT_MM
    range_mm = max(trained_mm, limit.LEAST_RANGE_MM, 1.05 * head.size_mm)
    beyond = head.depths >= range_mm
    if scan.cranium is not None and scan.cranium.any():
        areas = scan.cranium.sum(axis=(1, 2))
        beyond[np.argmax(areas > limit.LEAST_BRAIN_AREA * areas.max()) :] = False
    # If the slice step is too large, what seems to be the neck is brain.
    if head.stripped or not head.areas[beyond].any() or (step_ratio(head) or 1) > limit.USUAL_STEP_RATIO[1]:
        return head
    return replace(head, mask=head.mask & ~beyond[:, None, None], cut=True)


def _wrong_modality(scan: Calibration, model: Description) -> str:
    if model.source.modality is not CT:
        return f"The input is a CT, but this model takes a {model.source.label} image. Choose a CT model."
    if declared_modality(scan.image) is MR:
        return "The input is not a CT: its header says that it is an MR. Choose an MR model."
    text = f"The input is not a CT in Hounsfield units: its brain reads {scan.zero + scan.level:.4g}, not about 30."
    if scan.modality is CT:
        return f"{text} A cone-beam CT needs a model that was trained on cbct."
    return (
        f"{text} For an MR, choose an MR model. For a CT that was rescaled or saved as a picture of a window, load the "
        "original DICOM series."
    )


def _shows_no_head(scan: Calibration) -> bool:
    """A CT shows the skull plainly, unless it is a cone beam's. An MR must also lack the shape of a head."""
    head = scan.head
    if scan.cranium is not None:
        return scan.in_hounsfield_units and not scan.cranium.any()
    areas = head.areas[head.areas > 0]
    is_tube = head.height_mm >= limit.LEAST_TUBE_MM and areas.min() > limit.TUBE_AREA * areas.max()
    return bool(is_tube and (head.size_mm > limit.HEAD_WIDTH_MM or not (head.stripped or shows_skull(head))))


def _size(head: Head, model: Description) -> Iterator[Notice]:
    if "size_mm" not in model.statistics:
        return
    size, (least, most) = head.size_mm, model.statistics["size_mm"]
    text = f"The head measures {size:.3g} mm across, and the model's training heads {least:.0f} to {most:.0f} mm."
    # The smallest training head may be an adult's stripped brain, which is as large as a baby's whole head.
    is_baby = not head.stripped and size < min(least, limit.BABY_MM)
    if not limit.POSSIBLE_SIZE[0] * least <= size <= limit.POSSIBLE_SIZE[1] * most:
        yield fault("head-size", f"{text} Check that it is a head, and the voxel size in the header.")
    elif is_baby or size < limit.USUAL_SIZE[0] * least:
        yield Notice("head-size", f"{text} It may be a baby's, or the scan may show only a small part of it.")
    elif size > limit.USUAL_SIZE[1] * most:
        yield Notice("head-size", text)


def _evenness(scan: Calibration) -> float:
    """The share of the deep tissue that lies near its median, as brain or fluid does, in the slice with the most."""
    slices, brain = scan.head.wide_slices(), BRAIN_HU if scan.modality is CT else 1.0
    planes = zip(local_mean(scan.standard_voxels[slices]), scan.head.deep(slices), strict=True)
    samples = [(plane[deep], np.median(plane[deep])) for plane, deep in planes if deep.any()]
    return max(
        float(np.mean(np.abs(values - level) < limit.EVEN_TISSUE * max(level, brain))) for values, level in samples
    )


def _likeness(scan: Calibration, model: Description) -> Iterator[Notice]:
    least = limit.EVENNESS_OF_TRAINING * model.statistics.get("evenness", [0])[0]
    if scan.in_hounsfield_units:
        least = min(limit.LEAST_EVENNESS, least or 1)
    # A few slices through the skull base make any scan uneven.
    if _evenness(scan) < (least / 2 if scan.head.is_short else least):
        yield Notice("unlike-training", "The input does not look much like the heads that the model was trained on.")


def _mr_weighting(scan: Calibration, model: Description) -> Iterator[Notice]:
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
    if np.mean(inside == inside.max()) > limit.MOST_SATURATED:
        yield Notice(
            "maybe-ct", "Much of the head is clipped at the highest value, as in a picture of a CT. Check the input."
        )
    if "tail" not in model.statistics:
        return
    least, most = model.statistics["tail"]
    # Where the training scans do not agree, the contrast's name decides: one odd scan must not switch the check off.
    disagree = least <= 0 and most >= limit.BRIGHT_TAIL
    bright = HAS_BRIGHT_FLUID.get(model.source) if disagree else least > 0
    if bright is None:
        return
    fluid = measure_fluid(scan.head, scan.level)
    trained = f"but was {'bright' if bright else 'dark'} in the {model.source.label} scans that trained this model"
    advice = "Check the input's contrast, or choose another model."
    if fluid.is_flat and max(-least, most) > 2 * limit.BRIGHT_TAIL:
        yield Notice("wrong-contrast", f"Fluid looks like brain, as on a proton-density image, {trained}. {advice}")
    elif fluid.contradicts(bright):
        certain = fluid.contradicts(bright, plainly=True)
        yield Notice(
            "wrong-contrast",
            f"Fluid looks {fluid_phrase(not bright)}, {trained}. {advice}",
            Severity.FAULT if certain else Severity.WARNING,
        )
