"""What a series shows, and how well it suits our work. Every verb and every dataset asks here."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from mrsynth.core.contrasts import CT
from mrsynth.core.identity import is_placeholder
from mrsynth.volumes.contrast_names import (
    AGENT_WORDS,
    BODY_WORDS,
    DERIVED,
    HEAD_WORDS,
    SHARP_WORDS,
    contrast_named,
    plain_words,
)
from mrsynth.volumes.dicom.headers import FrameHeader, text
from mrsynth.volumes.dicom.quiet import quiet_pydicom

PLANES = ("sagittal", "coronal", "axial")  # by the LPS axis that the slices' normal is nearest to
REFORMAT_TYPES = {"REFORMATTED", "MPR", "MIP", "MINIP", "AVERAGE", "PROJECTION IMAGE", "CSA MPR", "CSA MIP"}
# Kernels for bone and lung that no description could be searched for: Siemens's from 50 up, and Philips's letters.
SHARP_KERNEL = re.compile(r"^(?!FC)[A-Z]{1,2}[5-9]\d|^[DEL]$", re.IGNORECASE)
WIDEST_SOFT_WINDOW_HU = 800
NO_AGENT = ("no", "n", "nil", "off", "false", "nativ", "native", "kein")
# Multi-energy images that hold no ordinary Hounsfield units, by their image type and by their unit.
SPECTRAL_TYPES = re.compile(r"MAT_\w+|EFF_ATOMIC_NUM|ELECTRON_DENSITY")
SPECTRAL_UNITS = ("MGML", "Z_EFF", "ED", "EDW", "HU_MOD", "PCT")
CONVENTIONAL_KEV = (60, 80)  # a monoenergetic image in this range looks like a CT at 120 kV
FLAIR_INVERSION_MS, FLAIR_ECHO_MS = 1500, 60  # at least; T1-weighted inversion scans lie below one or both
SHORT_ECHO_MS, LONG_REPETITION_MS = 40, 1500


@dataclass(frozen=True)
class Traits:
    """What one frame's header says of its series."""

    name: str  # the description and the kernel, then words for the facts that descriptions often leave out
    contrast: str  # what that name stands for; empty if nothing
    rank: tuple[bool, ...]  # of one study's series, the highest suits best
    body_part: str  # HEAD if the description says so, whatever the protocol has put into the field
    kernel: str
    has_agent: bool
    plane: str  # one of `PLANES`
    origin: str  # "original", "reformat", "derived" for any other computed image, or empty if it is not stated


@quiet_pydicom()
def traits_of(header: Dataset, index: int = 0) -> Traits:
    """The traits of frame `index` of a classic or an enhanced multi-frame file."""
    frame, modality = FrameHeader(header, index), text(header, "Modality")
    description = text(header, "SeriesDescription") or text(header, "ProtocolName")
    kernel = frame.text("CTReconstructionSequence", "ConvolutionKernel")
    stated_part = text(header, "BodyPartExamined") or frame.anatomy
    body_part = "HEAD" if _says(HEAD_WORDS, description) else stated_part
    has_agent = _has_agent(header, frame)
    words = [description, kernel, body_part if _is_elsewhere(body_part) else "", "+C" if has_agent else ""]
    words.append(_ct_words(frame, kernel) if modality == CT.name else _mr_words(frame))
    name = " ".join(filter(None, words))
    contrast, plane, origin = contrast_named(name, modality), _plane(frame), _origin(frame.image_type)
    rank = (
        not _is_elsewhere(name),
        not _is_elsewhere(stated_part),
        contrast != DERIVED,
        modality != CT.name or not _says(SHARP_WORDS, name),
        contrast != "ct-angio",
        not _says(AGENT_WORDS, name),
        modality != CT.name or plane == "axial",
        origin != "reformat",
        not _is_monoenergetic(frame, name),
        plane == "axial",
        origin != "derived",
        modality != CT.name or frame.number("FrameVOILUTSequence", "WindowWidth") <= WIDEST_SOFT_WINDOW_HU,
    )
    return Traits(name, contrast, rank, body_part, kernel, has_agent, plane, origin)


def _says(pattern: str, words: str) -> bool:
    return bool(re.search(pattern, plain_words(words)))


def _is_elsewhere(words: str) -> bool:
    return _says(BODY_WORDS, words) and not _says(HEAD_WORDS, words)


def _has_agent(header: Dataset, frame: FrameHeader) -> bool:
    """DICOM's confidentiality profile lets an anonymiser put a dummy value into the agent's field."""
    if given := frame.text("ContrastBolusUsageSequence", "ContrastBolusAgentAdministered"):
        return given == "YES"
    agent = text(header, "ContrastBolusAgent")
    is_named = not (is_placeholder(agent) or agent.lower() in NO_AGENT or not plain_words(agent))
    return is_named or bool(header.get("ContrastBolusAgentSequence"))


def _ct_words(frame: FrameHeader, kernel: str) -> str:
    energy = frame.number("MultienergyCTCharacteristicsSequence", "MonoenergeticEnergyEquivalent")
    if (
        any(map(SPECTRAL_TYPES.fullmatch, frame.image_type))
        or frame.text("PixelValueTransformationSequence", "RescaleType") in SPECTRAL_UNITS
        or (energy and not CONVENTIONAL_KEV[0] <= energy <= CONVENTIONAL_KEV[1])
    ):
        return "spectral map"
    group = frame.text("CTReconstructionSequence", "ConvolutionKernelGroup")
    is_sharp = SHARP_KERNEL.search(kernel) or _says(SHARP_WORDS, group)
    return "sharp" if is_sharp and not _says(SHARP_WORDS, kernel) else ""


def _is_monoenergetic(frame: FrameHeader, name: str) -> bool:
    return "VMI" in frame.image_type or _says(r"\d ?kev", name)


def _mr_words(frame: FrameHeader) -> str:
    inversion = frame.number("MRModifierSequence", "InversionTimes") or frame.number("", "InversionTime")
    repetition = frame.number("MRTimingAndRelatedParametersSequence", "RepetitionTime")
    if inversion >= FLAIR_INVERSION_MS and frame.echo_ms >= FLAIR_ECHO_MS:
        return "FLAIR"
    # The proton-density half of a dual-echo T2.
    return "short echo" if 0 < frame.echo_ms < SHORT_ECHO_MS and repetition > LONG_REPETITION_MS else ""


def _plane(frame: FrameHeader) -> str:
    with suppress(ValueError):
        along, down = np.reshape(frame.numbers("PlaneOrientationSequence", "ImageOrientationPatient"), (2, 3))
        return PLANES[np.abs(np.cross(along, down)).argmax()]
    return "axial"


def _origin(image_type: tuple[str, ...]) -> str:
    if REFORMAT_TYPES.intersection(image_type):
        return "reformat"
    return image_type[0].lower() if image_type[:1] in (("ORIGINAL",), ("DERIVED",)) else ""
