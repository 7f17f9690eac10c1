"""Each structure's term and colour in Slicer's terminology, by which other modules and DICOM know a segment."""

from typing import NamedTuple

from mrsynth.core.structures import Structure

TYPES = "Segmentation category and type - DICOM master list"
REGIONS = "Anatomic codes - DICOM master list"
ANATOMICAL, TISSUE, NO_CODE = "SCT^123037004^Anatomical Structure", "SCT^85756007^Tissue", "^^"
SIDES = ("SCT^7771000^Left", "SCT^24028007^Right")
VENTRICLE_BLUE = (88, 106, 215)


class Term(NamedTuple):
    code: int  # in SNOMED CT
    meaning: str
    colour: tuple[int, int, int] | None  # where Slicer's list has none, FreeSurfer's stays
    has_sides: bool = True


# Where the list lacks a structure, the term is a wider one. A possible finding has none: it would read as a diagnosis.
TERMS = {
    "cerebral cortex": Term(40146001, "Cerebral cortex", (128, 174, 128)),
    "cerebral white matter": Term(68523003, "Cerebral White Matter", (250, 250, 225)),
    "caudate": Term(11000004, "Caudate nucleus", (30, 111, 85)),
    "putamen": Term(89278009, "Putamen", (210, 157, 166)),
    "pallidum": Term(14738005, "Globus pallidus", (48, 129, 126)),
    "thalamus": Term(42695009, "Thalamus", (122, 101, 38)),
    "hippocampus": Term(5366008, "Hippocampus", None),
    "amygdala": Term(4958002, "Amygdala", (98, 153, 112)),
    "ventral diencephalon": Term(87563008, "Diencephalon", (69, 110, 53), has_sides=False),
    "brainstem": Term(119238007, "Brain stem", None, has_sides=False),
    "cerebellar cortex": Term(389081007, "Gray Matter", (200, 200, 235), has_sides=False),
    "cerebellar white matter": Term(33060004, "Cerebellar white matter", (194, 195, 164), has_sides=False),
    "lateral ventricle": Term(66720007, "Lateral ventricle", VENTRICLE_BLUE),
    "third ventricle": Term(49841001, "Third ventricle", VENTRICLE_BLUE, has_sides=False),
    "fourth ventricle": Term(35918002, "Fourth ventricle", VENTRICLE_BLUE, has_sides=False),
    "other fluid": Term(65216001, "Cerebrospinal Fluid", (85, 188, 255), has_sides=False),
}
# The engine's own would pass for Slicer's fluid, and for the hippocampus.
FINDING_COLOURS = {"possible lucent tissue": (255, 0, 255), "possible collection": (255, 120, 0)}


def colour(structure: Structure) -> list[float]:
    """Red, green and blue, from 0 to 1."""
    term = TERMS.get(structure.name)
    own = term.colour if term else FINDING_COLOURS.get(structure.name)
    return [part / 255 for part in own or structure.colour]


def entry(structure: Structure, number: int) -> str:
    """The terminology of one of a structure's labels, as a segment stores it."""
    codes = TISSUE, TISSUE, NO_CODE
    if term := TERMS.get(structure.name):
        side = SIDES[structure.numbers.index(number)] if term.has_sides else NO_CODE
        codes = ANATOMICAL, f"SCT^{term.code}^{term.meaning}", side
    return "~".join([TYPES, *codes, REGIONS, NO_CODE, NO_CODE])
