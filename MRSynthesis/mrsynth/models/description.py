"""What a model file says about itself. Needs only the standard library, so Slicer's own process can read it."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.scales import IntensityScale
from mrsynth.models.header import not_a_model, read_fields
from mrsynth.networks.anatomy_layout import ANATOMY, INPUTS, OUTPUTS

MAX_CONTRASTS = 8  # sources, and likewise targets

IMAGE = "image"
EXPECTED_ERROR = "expected_error"

CALIBRATION = 2
"""The version of `mrsynth.calibration`. Raise it when a scan's head or its brain's level is found otherwise."""


@dataclass(frozen=True)
class ScaledContrast:
    """One source or target of a model.

    Attributes:
        contrast: Which kind of image it is.
        scale: How its values become the network's -1 to 1.
    """

    contrast: Contrast
    scale: IntensityScale

    def __post_init__(self) -> None:
        object.__setattr__(self, "contrast", Contrast(self.contrast))
        if self.scale not in tuple(IntensityScale):
            raise ValueError(f"the intensity scale {self.scale!r} is not one of {', '.join(IntensityScale)}")
        object.__setattr__(self, "scale", IntensityScale(self.scale))

    @property
    def in_hounsfield_units(self) -> bool:
        return self.scale.in_hounsfield_units

    @property
    def is_windowed_ct(self) -> bool:
        return self.scale.is_windowed_ct


@dataclass(frozen=True)
class Preprocessing:
    """How a scan becomes the network's slices.

    Attributes:
        pixel_mm: The side of a pixel.
        size: The side of the training slices, in pixels.
        slab_mm: Thinner slices are averaged to this thickness.
        neighbours: How many slices on each side the network also sees.
        mirror: Whether the result is the mean over each slice and its left-right mirror image.
        cupping: Whether the skull's broad glow is taken out of a source on the ct-full scale.
        calibration: The version of the calibration that scaled the training scans.
    """

    pixel_mm: float = 1.0
    size: int = 256
    slab_mm: float = 0.0
    neighbours: int = 0
    mirror: bool = False
    cupping: bool = False
    calibration: int = CALIBRATION

    def __post_init__(self) -> None:
        for name, low, high in (("pixel_mm", 0.2, 16), ("size", 16, 1024), ("slab_mm", 0, 20), ("neighbours", 0, 8)):
            if not low <= getattr(self, name) <= high:
                raise ValueError(f"{name} must lie between {low} and {high}")


@dataclass(frozen=True)
class Architecture:
    """A network of `mrsynth.networks`.

    Attributes:
        name: A key of `mrsynth.networks.GENERATORS`, or the user's own "package.module:Class".
        options: The keywords of its constructor.
        outputs: What it gives for each target, in the order of its channels.
    """

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = (IMAGE,)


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
class SeenScans:
    """The scans that one training run used. `models.patients` makes and searches them.

    Attributes:
        salt: Hashed with each scan's digest, so that two models' lists cannot be matched with each other.
        digests: Those hashes, by split.
    """

    salt: str
    digests: dict[str, list[str]]


@dataclass(frozen=True)
class Description:
    """Everything about a model but its weights.

    The network's input channels are the first source's slice between its neighbours, then the second's, and so on.
    Its output channels are the first target's `architecture.outputs`, then the second's.

    Attributes:
        sources: What it takes. The result lies on the grid of the first.
        targets: What it makes.
        architecture: Its network.
        preprocessing: How its slices are made.
        card: What a user should know.
        has_reverse: Whether the file also holds a generator from the target to the source.
        statistics: The least and greatest of each measure of the training scans, under `measure_name`.
        patients: Whose scans it has seen: an entry for its own run, and for each that it was fine-tuned from.
    """

    sources: tuple[ScaledContrast, ...]
    targets: tuple[ScaledContrast, ...]
    architecture: Architecture
    preprocessing: Preprocessing
    card: Card = Card()
    has_reverse: bool = False
    statistics: dict[str, list[float]] = field(default_factory=dict)
    patients: tuple[SeenScans, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if not all(1 <= len(side) <= MAX_CONTRASTS for side in (self.sources, self.targets)):
            raise ValueError(f"a model has from 1 to {MAX_CONTRASTS} sources, and likewise targets")
        if len(self.scales) < len(self.sources) + len(self.targets):
            raise ValueError("a model's sources and targets must all be different contrasts")

    @property
    def source(self) -> Contrast:
        """The first source."""
        return self.sources[0].contrast

    @property
    def target(self) -> Contrast:
        """The first target."""
        return self.targets[0].contrast

    @property
    def source_contrasts(self) -> tuple[Contrast, ...]:
        return tuple(one.contrast for one in self.sources)

    @property
    def target_contrasts(self) -> tuple[Contrast, ...]:
        return tuple(one.contrast for one in self.targets)

    @property
    def scales(self) -> dict[str, IntensityScale]:
        """The scale of each source and target, by contrast."""
        return {one.contrast: one.scale for one in self.sources + self.targets}

    @property
    def direction(self) -> str:
        """As in "T1 + T2 to FLAIR"."""
        return " to ".join(" + ".join(one.contrast.label for one in side) for side in (self.sources, self.targets))

    @property
    def input_channels(self) -> int:
        if self.architecture.name == ANATOMY:
            return len(INPUTS)
        return len(self.sources) * (1 + 2 * self.preprocessing.neighbours)

    @property
    def output_channels(self) -> int:
        if self.architecture.name == ANATOMY:
            return len(OUTPUTS)
        return len(self.targets) * len(self.architecture.outputs)

    def output_channel(self, target: str, output: str = IMAGE) -> int:
        """The index of the network's channel that holds this `output` of this `target`."""
        outputs = self.architecture.outputs
        return self.target_contrasts.index(target) * len(outputs) + outputs.index(output)

    def of_source(self, contrast: str) -> "Description":
        """As if `contrast` were the only source, with its own statistics: what a scan of it is judged against."""
        index = self.source_contrasts.index(contrast)
        measures = {name.rpartition("/")[2] for name in self.statistics}
        own = {measure: self.statistics.get(measure_name(measure, index)) for measure in measures}
        return replace(self, sources=(self.sources[index],), statistics={key: row for key, row in own.items() if row})

    def reversed(self) -> "Description":
        """That of the reverse generator. Of the statistics, only the sizes hold for its sources too."""
        sizes = {name: span for name, span in self.statistics.items() if name.endswith("_mm")}
        return replace(self, sources=self.targets, targets=self.sources, has_reverse=False, statistics=sizes)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Description":
        """From `fields` as a model file or a run's record stores them, in any format."""
        architecture, geometry = fields["architecture"], {"calibration": 1, **fields["preprocessing"]}
        sides = [
            fields[f"{side}s"]
            if f"{side}s" in fields
            # Format 1 has one source and one target, with their scales among the preprocessing.
            else [{"contrast": fields[side], "scale": geometry.pop(f"{side}_scale")}]
            for side in ("source", "target")
        ]
        sources, targets = (tuple(ScaledContrast(**one) for one in side) for side in sides)
        return cls(
            sources,
            targets,
            Architecture(architecture["name"], dict(architecture["options"]), tuple(architecture["outputs"])),
            Preprocessing(**geometry),
            Card(**fields["card"]),
            bool(fields["has_reverse"]),
            {name: [float(least), float(most)] for name, (least, most) in fields["statistics"].items()},
            tuple(
                SeenScans(str(seen["salt"]), {split: list(map(str, row)) for split, row in seen["digests"].items()})
                for seen in fields.get("patients", ())
            ),
        )


def measure_name(measure: str, source_index: int) -> str:
    """The key in `Description.statistics` of one source's measure: "tail" for the first, "2/tail" for the second."""
    return f"{source_index + 1}/{measure}" if source_index else measure


@dataclass(frozen=True)
class ModelInfo:
    """A model file on disk, and which of its targets is meant.

    Attributes:
        path: The file.
        identity: A hash of the weights and of the settings that decide the result, but not of the card.
        description: What the file says about itself.
        target: The chosen one of the description's targets.
    """

    path: Path
    identity: str
    description: Description
    target: Contrast

    @property
    def stem(self) -> str:
        """The name of the file's model, whichever target is meant."""
        # Every run leaves a "model.safetensors"; the run's folder is what tells them apart.
        return self.path.resolve().parent.name if self.path.stem == "model" else self.path.stem

    @property
    def name(self) -> str:
        """The name in lists, in options and in the mark of a synthetic image."""
        return f"{self.stem}-{self.target}" if len(self.description.targets) > 1 else self.stem

    @property
    def scaled_target(self) -> ScaledContrast:
        """The chosen target with its scale."""
        return self.description.targets[self.description.target_contrasts.index(self.target)]

    @property
    def direction(self) -> str:
        """From all the sources to the chosen target, as in "CT to T1"."""
        return replace(self.description, targets=(self.scaled_target,)).direction

    def with_target(self, target: str | None) -> "ModelInfo":
        """The same file with another of its targets chosen. None keeps the choice."""
        wanted = self.target if target is None else Contrast(target.strip().lower())
        if wanted not in self.description.target_contrasts:
            made = ", ".join(self.description.target_contrasts)
            raise MRSynthError(f"The model {self.stem} makes {made}, and not {wanted}.")
        return replace(self, target=wanted)

    def check_further_sources(self, given: Collection[str]) -> None:
        """Refuse unless the contrasts `given` are exactly the model's sources after the first."""
        needed, model = self.description.source_contrasts[1:], f"The model {self.name} ({self.direction})"
        if missing := [contrast for contrast in needed if contrast not in given]:
            hint = Hint("further", "give it", {str(missing[0]): "FILE"})
            raise MRSynthError(f"{model} also needs a {missing[0].label} scan.", hint=hint)
        if spare := [contrast for contrast in given if contrast not in needed]:
            raise MRSynthError(f"{model} takes no further {spare[0].upper()} scan. Leave it out.")


def read_info(path: Path) -> ModelInfo:
    """What the model file at `path` says about itself, with its first target chosen. No weights are read."""
    fields = read_fields(path)
    try:
        description = Description.from_dict(fields)
        return ModelInfo(path, str(fields["identity"]), description, description.target)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise not_a_model(path) from error
