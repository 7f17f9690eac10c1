"""What a label map of ours can show. Needs only the standard library, so Slicer's own process can use it."""

from dataclasses import dataclass
from typing import Literal

Tissue = Literal["outside", "fluid", "grey", "white", "lucent", "dense"]


@dataclass(frozen=True)
class Structure:
    """One class of the anatomy network.

    Attributes:
        name: In lower case, without its side.
        numbers: Its labels, left then right; one for a structure of the midline.
        tissue: What it is made of.
        colour: Red, green and blue, from 0 to 255.
        parts: Further FreeSurfer labels that count as this structure in a map that is trained on.
    """

    name: str
    numbers: tuple[int, ...]
    tissue: Tissue
    colour: tuple[int, int, int]
    parts: tuple[int, ...] = ()

    @property
    def labels(self) -> dict[int, str]:
        """The name of each of its `numbers`, as in "left thalamus"."""
        sides = ("left ", "right ") if self.numbers[1:] else ("",)
        return {number: side + self.name for number, side in zip(self.numbers, sides, strict=True)}


# Numbers and colours are FreeSurfer's. It has none for the last three, which take numbers that it leaves free.
# The order is that of the network's channels.
STRUCTURES = (
    OUTSIDE := Structure("outside", (0,), "outside", (0, 0, 0)),
    CORTEX := Structure("cerebral cortex", (3, 42), "grey", (205, 62, 78)),
    WHITE := Structure("cerebral white matter", (2, 41), "white", (245, 245, 245), (85, 251, 252, 253, 254, 255)),
    Structure("caudate", (11, 50), "grey", (122, 186, 220), (26, 58)),
    Structure("putamen", (12, 51), "grey", (236, 13, 176)),
    Structure("pallidum", (13, 52), "white", (12, 48, 255)),
    THALAMUS := Structure("thalamus", (10, 49), "grey", (0, 118, 14)),
    Structure("hippocampus", (17, 53), "grey", (220, 216, 20)),
    Structure("amygdala", (18, 54), "grey", (103, 255, 255)),
    Structure("ventral diencephalon", (28, 60), "white", (165, 42, 42)),
    BRAINSTEM := Structure("brainstem", (16,), "white", (119, 159, 176)),
    CEREBELLUM := Structure("cerebellar cortex", (8, 47), "grey", (230, 148, 34)),
    Structure("cerebellar white matter", (7, 46), "white", (220, 248, 164)),
    LATERAL := Structure("lateral ventricle", (4, 43), "fluid", (120, 18, 134), (5, 44, 31, 63, 136, 137, 163, 164)),
    THIRD := Structure("third ventricle", (14,), "fluid", (204, 182, 142)),
    FOURTH := Structure("fourth ventricle", (15,), "fluid", (42, 204, 164)),
    FLUID := Structure("other fluid", (24,), "fluid", (60, 60, 60), (72, 30, 62, 514)),
    LUCENT := Structure("possible lucent tissue", (87, 88), "lucent", (0, 200, 255), (25, 57, 77)),
    DENSE := Structure("possible dense tissue", (89, 90), "dense", (255, 0, 0)),
    COLLECTION := Structure("possible collection", (91, 92), "dense", (255, 255, 0)),
)
VENTRICLES = (LATERAL, THIRD, FOURTH)
FINDINGS = (LUCENT, DENSE, COLLECTION)
BRAIN = tuple(one for one in STRUCTURES if one.tissue in ("grey", "white"))
LABEL_NAMES = {number: name for one in STRUCTURES[1:] for number, name in one.labels.items()}
TOTALS = {"intracranial": STRUCTURES[1:], "brain": BRAIN, "ventricles": VENTRICLES}
