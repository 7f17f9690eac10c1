"""The slice cache's layout. Its arrays are plain .npy files, so training from it needs no imaging library.

cache.json          format, sources and targets, and a hash of the table as it was written
manifest.csv        the pairing table
index-<key>.json    the stacks that one way of slicing gave
stacks/<key>/       one case's arrays; the key hashes its scans, the way of slicing and the release
"""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mrsynth import __version__
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import ALL
from mrsynth.core.scales import IntensityScale
from mrsynth.models.description import CALIBRATION, ModelInfo, Preprocessing, ScaledContrast
from mrsynth.outputs import Folder
from mrsynth.outputs.atomic import atomic_path, write_text

FORMAT_VERSION = 3
SLICING_VERSION = (1, "0.1.0")  # part of every key: changing it makes every cache prepare again
MARKER, MANIFEST, STACKS, CASE_FILE = "cache.json", "manifest.csv", "stacks", "case.json"
HEAD, LABELS = "head", "labels"
CACHE = Folder("cache", (MARKER, MANIFEST, STACKS, "index-*.json"), lambda folder: bool(cache_contrasts(folder)))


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
    allow: tuple[str, ...] = ()  # the faults with which scans are still paired
    first_model: ModelInfo | None = None  # for the anatomy network: only label maps count, and this model is run

    @property
    def source_contrasts(self) -> tuple[str, ...]:
        return tuple(one.contrast for one in self.sources)

    @property
    def target_contrasts(self) -> tuple[str, ...]:
        return tuple(one.contrast for one in self.targets)

    @property
    def scales(self) -> dict[str, IntensityScale]:
        """The intensity scale of each contrast that is sliced."""
        simulated_from = dict.fromkeys(("t1", "t2"), IntensityScale.MR_MEDIAN) if self.simulated else {}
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
        if not self.simulated:
            return ()
        return (*self.source_contrasts, LABELS) if self.label_maps else self.source_contrasts

    @property
    def key(self) -> str:
        """Caches are found by this. So it spells out what it hashes, and a later setting counts only when it is on."""
        geometry = {name: getattr(self.preprocessing, name) for name in ("pixel_mm", "size", "slab_mm", "neighbours")}
        fields: dict[str, Any] = {name: getattr(self, name) for name in ("registration", "simulated", "unpaired")}
        later = {"label_maps": self.label_maps, "force": ALL in self.allow, "allow": sorted({*self.allow} - {ALL})}
        later |= {"cupping": self.preprocessing.cupping, "first": self.first_model and self.first_model.identity}
        fields |= {name: value for name, value in later.items() if value}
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
    warnings: list[str] = field(default_factory=list)  # of its alignment; they name no patient

    def has(self, *channels: str) -> bool:
        return {*channels} <= {*self.channels}


@dataclass(frozen=True)
class Prepared:
    """What a cache holds for one way of slicing."""

    folder: Path
    data: str  # a hash of the cases
    stacks: list[Stack]
    splits: dict[str, Any]  # by subject; empty where the dataset does not say
    contents: dict[str, list[str]]  # by subject: the digests of the scans' files and of their voxels
    release: str = __version__  # that made the slices; empty up to 0.3.0
    calibration: int = CALIBRATION  # that release's

    @property
    def is_current(self) -> bool:
        return self.release == __version__

    def holds(self, cases: Sequence[Mapping[str, str]]) -> bool:
        """Whether these `cases`, each its scans' digests by contrast, are the scans of just these patients."""
        given = {digest for case in cases for digest in case.values()}
        own = [set(digests) for digests in self.contents.values()]
        return given <= set().union(*own) and all(given & digests for digests in own)


def cache_contrasts(folder: Path) -> tuple[str, str] | None:
    """The sources and the targets of the cache in `folder`, each joined by +. None if it is not a cache."""
    if not (folder / MARKER).is_file():
        return None
    with _fields(folder / MARKER) as fields:
        return fields["source"], fields["target"]


def mark_cache(folder: Path, source: str, target: str) -> None:
    """Make `folder` a cache whose contrasts are by default these, and whose table is the one that it holds now."""
    fields = {"format": FORMAT_VERSION, "source": source, "target": target, "manifest": _manifest_key(folder)}
    write_text(folder / MARKER, json.dumps(fields))


def table_was_edited(folder: Path) -> bool:
    """Whether the cache in `folder` holds a pairing table other than the one that was written there."""
    if not (folder / MANIFEST).exists():
        return False
    with _fields(folder / MARKER) as fields:
        if "manifest" in fields:
            return fields["manifest"] != _manifest_key(folder)
    hashes = folder / f".{MANIFEST}.written"  # formats 1 and 2
    return not (hashes.exists() and _manifest_key(folder).encode() in hashes.read_bytes())


def write_index(prepared: Prepared, slicing: Slicing) -> None:
    """Note that the cache holds all of this `slicing`, for its manifest as that now stands."""
    fields = asdict(prepared) | {"format": FORMAT_VERSION, "manifest": _manifest_key(prepared.folder)}
    del fields["folder"]
    write_text(_index(prepared.folder, slicing), json.dumps(fields))


def read_index(folder: Path, slicing: Slicing) -> Prepared | None:
    """None unless the cache in `folder` holds all of this `slicing`, for its manifest as that now stands."""
    if not (index := find_index(folder, slicing)):
        return None
    with _fields(index) as fields:
        stacks = [Stack(**stack) for stack in fields["stacks"]]
        if fields["manifest"] != _manifest_key(folder) or not all((folder / stack.file).is_file() for stack in stacks):
            return None
        contents = fields.get("contents", {})
        for digest, subject in fields.get("digests", {}).items():  # format 1
            contents.setdefault(subject, []).append(digest)
        made_by = (fields["release"], fields["calibration"]) if fields["format"] >= 3 else ("", 1)
        return Prepared(folder, fields["data"], stacks, fields["splits"], contents, *made_by)


def find_index(folder: Path, slicing: Slicing) -> Path | None:
    """The index of this `slicing`. Mirroring is part of the key, but changes no slice, so either one serves."""
    mirrored = replace(slicing.preprocessing, mirror=not slicing.preprocessing.mirror)
    paths = (_index(folder, slicing), _index(folder, replace(slicing, preprocessing=mirrored)))
    return next(filter(Path.is_file, paths), None)


def _index(folder: Path, slicing: Slicing) -> Path:
    return folder / f"index-{slicing.key}.json"


def _manifest_key(folder: Path) -> str:
    return hashlib.sha256((folder / MANIFEST).read_bytes()).hexdigest() if (folder / MANIFEST).exists() else ""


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


@dataclass(frozen=True)
class CaseSlices:
    """Arrays on one slice grid, which become one stack."""

    channels: Mapping[str, np.ndarray]  # (slice, row, column); scans are in -1 to 1, and "head" in 0 to 1
    usable: Sequence[int] | None = None  # the slices to train on, in order; None for all
    neighbour_step: int = 1
    measures: dict[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class StoredCase:
    stacks: list[Stack]
    problem: str  # why some of the case's scans could not be put on one grid
    contents: list[str]  # the digests of the scans' voxels
    faults: list[str]  # the codes that would let them be paired all the same


def store_case(
    cache: Path, key: str, parts: Sequence[CaseSlices], problem: str, contents: Sequence[str], faults: Sequence[str]
) -> None:
    """Write `parts` as the case `key` of the `cache`, whole or not at all. See `StoredCase` for the rest."""
    with atomic_path(cache / STACKS / key) as draft:
        draft.mkdir()
        stacks = [asdict(_store(draft / f"{number}.npy", part)) for number, part in enumerate(parts)]
        fields = {"stacks": stacks, "problem": problem, "contents": list(contents), "faults": list(faults)}
        (draft / CASE_FILE).write_text(json.dumps(fields), "utf-8")


def read_case(cache: Path, key: str, subject: str) -> StoredCase | None:
    """The case `key` of the `cache`, as stacks of this `subject`. None if it has not been stored."""
    place = cache / STACKS / key
    if not place.exists():
        return None
    try:
        fields = json.loads((place / CASE_FILE).read_bytes())
        stacks = [Stack(**stack) for stack in fields["stacks"]]
        stacks = [replace(stack, subject=subject, file=f"{STACKS}/{key}/{stack.file}") for stack in stacks]
        return StoredCase(stacks, fields["problem"], fields["contents"], fields["faults"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MRSynthError(f"{place} is damaged. Delete that folder and prepare again.") from error


def _store(path: Path, part: CaseSlices) -> Stack:
    usable = range(len(next(iter(part.channels.values())))) if part.usable is None else part.usable
    first, last = usable[0], usable[-1]
    planes = np.stack([array[first : last + 1] for array in part.channels.values()], axis=1, dtype=np.float16)
    # Writing to a file itself, numpy would report a full disk only as a count of bytes.
    np.save(buffer := io.BytesIO(), np.ascontiguousarray(planes))
    path.write_bytes(buffer.getbuffer())
    shifted = [index - first for index in usable]
    return Stack(
        "", path.name, list(part.channels), shifted, part.neighbour_step, part.measures, [], "", [*part.warnings]
    )
