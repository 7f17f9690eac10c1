"""The slice cache's layout. Its arrays are plain .npy files, so training from it needs no imaging library.

cache.json          format, sources and targets
manifest.csv        the pairing table
index-<key>.json    the stacks that one way of slicing gave
stacks/<key>/       one case's arrays; the key hashes its scans and the way of slicing
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import Preprocessing, ScaledContrast
from mrsynth.outputs.atomic import write_text

FORMAT_VERSION = 2
SLICING_VERSION = (1, "0.1.0")  # part of every key: changing it makes every cache prepare again
CALIBRATION = 2  # part of each case's key: raise it when scans are scaled otherwise, and new runs prepare them again
MARKER, MANIFEST, STACKS = "cache.json", "manifest.csv", "stacks"
HEAD, LABELS = "head", "labels"


def key_of(*parts: object) -> str:
    """A short hash of `parts`, which are what JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Slicing:
    """Everything but the scans that decides a case's arrays."""

    sources: tuple[ScaledContrast, ...]
    targets: tuple[ScaledContrast, ...]
    preprocessing: Preprocessing
    registration: str
    simulated: bool = False  # MR scans give the tissue maps that a CT is drawn from
    unpaired: bool = False  # lone scans are wanted too
    label_maps: bool = False  # and so are label maps, to simulate from
    force: bool = False  # scans whose anatomy does not match are still paired

    @property
    def source_contrasts(self) -> tuple[str, ...]:
        return tuple(one.contrast for one in self.sources)

    @property
    def target_contrasts(self) -> tuple[str, ...]:
        return tuple(one.contrast for one in self.targets)

    @property
    def scales(self) -> dict[str, str]:
        """The intensity scale of each contrast that is sliced."""
        simulated_from = dict.fromkeys(("t1", "t2"), "mr-median") if self.simulated else {}
        return simulated_from | {one.contrast: one.scale for one in self.sources + self.targets}

    @property
    def pairing(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The sources and targets that a case needs to count as paired. The first target gives the grid."""
        if not self.simulated:
            return self.source_contrasts, self.target_contrasts
        return ("t1",), ("t2", *(name for name in self.target_contrasts if name not in ("t1", "t2")))

    @property
    def paired_contrasts(self) -> tuple[str, ...]:
        return sum(self.pairing, ())

    @property
    def extras(self) -> tuple[str, ...]:
        """What a simulating recipe uses where a subject has it: a real CT to validate on, and a label map."""
        return self.source_contrasts * self.simulated + (LABELS,) * self.label_maps

    @property
    def key(self) -> str:
        """Caches are found by this. So it spells out what it hashes, and a later setting counts only when it is on."""
        geometry = {name: getattr(self.preprocessing, name) for name in ("pixel_mm", "size", "slab_mm", "neighbours")}
        fields: dict[str, Any] = {name: getattr(self, name) for name in ("registration", "simulated", "unpaired")}
        fields |= {name: True for name in ("label_maps", "force") if getattr(self, name)}
        fields["preprocessing"] = geometry | {"mirror": self.preprocessing.mirror}
        for name, side in (("source", self.sources), ("target", self.targets)):
            fields[name] = "+".join(one.contrast for one in side)
            fields["preprocessing"][f"{name}_scale"] = "+".join(one.scale for one in side)
        return key_of(fields, *SLICING_VERSION)


@dataclass(frozen=True)
class Stack:
    """One array of (slice, channel, row, column) float16."""

    subject: str
    file: str  # below the cache
    channels: list[str]
    usable: list[int]
    neighbour_step: int
    measures: dict[str, float]  # of the source scans, for the model's statistics
    source_scan: list[str]  # the first one's path and DICOM series, for the lesion test
    site: str = ""  # the dataset, or the part of it, that the subject comes from

    def has(self, *channels: str) -> bool:
        return {*channels} <= {*self.channels}


@dataclass(frozen=True)
class Prepared:
    """What a cache holds for one way of slicing."""

    folder: Path
    data: str  # a hash of the cases
    stacks: list[Stack]
    splits: dict[str, str]  # by subject; empty where the dataset does not say
    contents: dict[str, list[str]]  # by subject: the digests of the scans' files and of their voxels
    calibration: int = CALIBRATION  # that which scaled the slices


def cache_contrasts(folder: Path) -> tuple[str, str] | None:
    """The sources and the targets of the cache in `folder`, each joined by +. None if it is not a cache."""
    if not (folder / MARKER).is_file():
        return None
    with _fields(folder / MARKER) as fields:
        return fields["source"], fields["target"]


def mark_cache(folder: Path, slicing: Slicing) -> None:
    """Make `folder` a cache whose contrasts are by default those of `slicing`."""
    source, target = "+".join(slicing.source_contrasts), "+".join(slicing.target_contrasts)
    write_text(folder / MARKER, json.dumps({"format": FORMAT_VERSION, "source": source, "target": target}))


def write_index(prepared: Prepared, slicing: Slicing) -> None:
    """Note that the cache holds all of this `slicing`, for its manifest as that now stands."""
    fields = asdict(prepared) | {"format": FORMAT_VERSION, "manifest": _manifest_key(prepared.folder)}
    del fields["folder"]
    write_text(_index(prepared.folder, slicing), json.dumps(fields))


def read_index(folder: Path, slicing: Slicing) -> Prepared | None:
    """None unless the cache in `folder` holds all of this `slicing`, for its manifest as that now stands."""
    if not _index(folder, slicing).is_file():
        return None
    with _fields(_index(folder, slicing)) as fields:
        stacks = [Stack(**stack) for stack in fields["stacks"]]
        if fields["manifest"] != _manifest_key(folder) or not all((folder / stack.file).is_file() for stack in stacks):
            return None
        contents = fields.get("contents", {})
        for digest, subject in fields.get("digests", {}).items():  # format 1
            contents.setdefault(subject, []).append(digest)
        return Prepared(folder, fields["data"], stacks, fields["splits"], contents, fields.get("calibration", 1))


def _index(folder: Path, slicing: Slicing) -> Path:
    return folder / f"index-{slicing.key}.json"


def _manifest_key(folder: Path) -> str:
    return hashlib.sha256((folder / MANIFEST).read_bytes()).hexdigest()


@contextmanager
def _fields(path: Path) -> Iterator[dict[str, Any]]:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT_VERSION:
            raise MRSynthError(
                f"{path.parent} has cache format {fields['format']}, which is newer. Update MRSynthesis."
            )
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MRSynthError(f"{path} is damaged. Delete the cache and prepare it again.") from error
