"""What a model file says about itself. Needs only the standard library, so Slicer's own process can read it."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mrsynth.errors import MRSynthError

FORMAT_VERSION = 1
METADATA_KEY = "mrsynth"
MAX_MODEL_BYTES = 2 * 2**30
MAX_HEADER_BYTES = 8 * 2**20

IMAGE = "image"
EXPECTED_ERROR = "expected_error"

MR_UNIT = 1000.0
"""Synthetic MR's scale: air is 0, and the median of a typical head's interior is this."""

SCALES = ("ct-window", "ct-centred", "mr-median", "simple-8bit", "adaptive-8bit")


@dataclass(frozen=True)
class Preprocessing:
    """How a volume becomes the network's slices. `preprocessing.intensity` defines the scales."""

    source_scale: str
    target_scale: str
    pixel_mm: float = 1.0
    size: int = 256  # side of the training slices, in pixels
    slab_mm: float = 0.0  # thinner slices are averaged to this thickness
    neighbours: int = 0  # slices on each side that the network also sees
    mirror: bool = False  # the result is the mean over each slice and its left-right mirror image

    def __post_init__(self) -> None:
        for scale in (self.source_scale, self.target_scale):
            if scale not in SCALES:
                raise ValueError(f"the intensity scale {scale!r} is not one of {', '.join(SCALES)}")
        for name, low, high in (("pixel_mm", 0.2, 16), ("size", 16, 1024), ("slab_mm", 0, 20), ("neighbours", 0, 8)):
            if not low <= getattr(self, name) <= high:
                raise ValueError(f"{name} must lie between {low} and {high}")


@dataclass(frozen=True)
class Architecture:
    """A network of `mrsynth.networks`, by name, with its constructor's options."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = (IMAGE,)  # one per output channel


@dataclass(frozen=True)
class Card:
    """What a user should know before trusting a model. Plain text, with no patient details or paths."""

    summary: str = ""
    training_data: str = ""
    terms: str = ""
    accuracy: str = ""
    lesions: str = ""
    known_failures: str = ""

    def sections(self) -> list[tuple[str, str]]:
        """Heading and text of each part that is filled in."""
        return [(name.replace("_", " ").capitalize(), str(text)) for name, text in asdict(self).items() if text]


@dataclass(frozen=True)
class Description:
    source: str  # contrast names, in lower case: "ct", "t1", "t2", ...
    target: str
    architecture: Architecture
    preprocessing: Preprocessing
    card: Card = Card()
    has_reverse: bool = False  # the file also holds a generator from target to source
    statistics: dict[str, list[float]] = field(default_factory=dict)  # of the training sources

    @property
    def direction(self) -> str:
        return f"{self.source.upper()} to {self.target.upper()}"

    def reversed(self) -> "Description":
        """That of the reverse generator. Of the statistics, only the sizes hold for its sources too."""
        settings = self.preprocessing
        settings = replace(settings, source_scale=settings.target_scale, target_scale=settings.source_scale)
        sizes = {name: span for name, span in self.statistics.items() if name.endswith("_mm")}
        return Description(self.target, self.source, self.architecture, settings, self.card, statistics=sizes)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Description":
        architecture = fields["architecture"]
        return cls(
            source=str(fields["source"]),
            target=str(fields["target"]),
            architecture=Architecture(architecture["name"], architecture["options"], tuple(architecture["outputs"])),
            preprocessing=Preprocessing(**fields["preprocessing"]),
            card=Card(**fields["card"]),
            has_reverse=bool(fields["has_reverse"]),
            statistics={name: [float(value) for value in row] for name, row in fields["statistics"].items()},
        )


@dataclass(frozen=True)
class ModelInfo:
    """A model file on disk."""

    path: Path
    identity: str  # hash of the weights, architecture and preprocessing, not of the card
    description: Description

    @property
    def name(self) -> str:
        # Every run leaves a "model.safetensors"; the run's folder is what tells them apart.
        return self.path.resolve().parent.name if self.path.stem == "model" else self.path.stem


def to_metadata(description: Description, identity: str) -> dict[str, str]:
    return {METADATA_KEY: json.dumps({"format": FORMAT_VERSION, "identity": identity, **asdict(description)})}


def read_info(path: Path) -> ModelInfo:
    """Read a model's header: eight bytes of length, then JSON, as the safetensors format lays down."""
    if (size := path.stat().st_size) > MAX_MODEL_BYTES:
        raise MRSynthError(f"{path} is larger than the limit for a model, {MAX_MODEL_BYTES // 2**30} GiB.")
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, MAX_HEADER_BYTES)))
        fields = json.loads(header.pop("__metadata__")[METADATA_KEY])
        if fields["format"] > FORMAT_VERSION:
            raise MRSynthError(f"{path} has model format {fields['format']}, which is newer. Update MRSynthesis.")
        if size != 8 + length + max(tensor["data_offsets"][1] for tensor in header.values()):
            raise MRSynthError(f"{path} is damaged: its length is not what its header says. Copy it again.")
        return ModelInfo(path, str(fields["identity"]), Description.from_dict(fields))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise MRSynthError(f"{path} is not an MRSynthesis model, or is damaged. `mrsynth train` makes one.") from error
