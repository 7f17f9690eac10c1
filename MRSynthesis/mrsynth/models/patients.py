"""Which patients a model has seen. Needs only the standard library.

A model file holds salted digests of its patients' scans, and no name, ID or path. Only someone who has a scan can
tell whether it is among them.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import REVERSE_MODEL, RUN_MODEL, RUN_RECORD
from mrsynth.models.description import ModelInfo, SeenScans

SPLITS = ("train", "validation", "test")  # a patient who was used in several ways counts under the first


class _Scan(Protocol):
    @property
    def digest(self) -> str: ...
    @property
    def content(self) -> str: ...


class _Case(Protocol):
    """A `datasets.scans.Case`."""

    @property
    def subject(self) -> str: ...
    @property
    def scans(self) -> Mapping[str, _Scan]: ...


def split_in_model(model: ModelInfo, case: _Case) -> str:
    """How `model`, or one that it was fine-tuned from, used the patient of `case`.

    The patient is known by the content of any scan, in any file format. A name is no proof, since many datasets have a
    subject 01. It counts only for a model file of format 1 that lies in its run's folder, which has nothing better.

    Returns:
        "train", "validation" or "test"; empty for a patient who is new to the model.
    """
    seen = seen_by(model)
    splits = {split_of(seen, [scan.digest for scan in case.scans.values()])}
    splits.add(_run_record(model).get("subjects", {}).get(case.subject, ""))
    if model.description.patients and "train" not in splits:  # the voxels have to be read for this
        splits.add(split_of(seen, _contents(case)))
    return next((split for split in SPLITS if split in splits), "")


def seen_by(model: ModelInfo) -> tuple[SeenScans, ...]:
    """The scans that `model` has seen. A model file of format 1 holds none, but its run's record may lie beside it."""
    scans = _run_record(model).get("scans", {})
    return (salted(scans, model.identity),) if scans else model.description.patients


def salted(splits: Mapping[str, str], salt: str) -> SeenScans:
    """What a model file stores of `splits`, which holds the split of each scan by its digest."""
    return SeenScans(
        salt, {split: sorted(_salted(digest, salt) for digest in splits if splits[digest] == split) for split in SPLITS}
    )


def split_of(seen: Iterable[SeenScans], digests: Collection[str]) -> str:
    """The first of SPLITS in which `seen` has one of a patient's `digests`; empty if there is none."""
    found = set()
    for scans in seen:
        own = {_salted(digest, scans.salt) for digest in digests}
        found |= {split for split, stored in scans.digests.items() if not own.isdisjoint(stored)}
    return next((split for split in SPLITS if split in found), "")


def _salted(digest: str, salt: str) -> str:
    return hashlib.sha256(f"{salt}:{digest}".encode()).hexdigest()[:16]


def _contents(case: _Case) -> list[str]:
    contents = []
    for scan in case.scans.values():
        try:
            contents.append(scan.content)
        except (MRSynthError, OSError):  # whoever needs that scan will say so
            continue
    return contents


def _run_record(model: ModelInfo) -> dict[str, Any]:
    path = model.path.with_name(RUN_RECORD)
    if model.description.patients or model.path.name not in (RUN_MODEL, REVERSE_MODEL) or not path.is_file():
        return {}
    try:
        fields = json.loads(path.read_bytes())
        return {name: dict(fields[name]) for name in ("subjects", "scans")}
    except (ValueError, KeyError, TypeError) as error:
        raise MRSynthError(f"{path} is damaged. Copy the model out of its folder to use it without.") from error
