"""Layouts with rules of their own: BIDS, SynthRAD, nnU-Net and BraTS. They are found at any depth, and from inside."""

import csv
import datetime
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.names import date_in
from mrsynth.datasets.scans import SPLIT_NAMES, TEST, GivenSplit, Scan
from mrsynth.volumes.contrast_names import MASK
from mrsynth.volumes.formats import volume_stem, volume_suffix

BIDS_SUFFIXES = {"t1w": "t1", "t2w": "t2", "pdw": "pd", "t2starw": "t2star"}
BIDS_ANATOMY = ("anat", "ct")
SYNTHRAD_CASE = re.compile(r"[12](?P<region>B|P|HN|TH|AB)[A-E]\d{3}")
NNUNET_FOLDER = re.compile(r"(?P<kind>images|labels)(?P<split>Tr|Ts)")
NNUNET_IMAGE = re.compile(r"(?P<subject>.+)_(?P<channel>\d{4})")
# BraTS since 2023, and two of its sources, end a case's name in the time point.
BRATS_IMAGE = re.compile(
    r"(?P<subject>BraTS-[A-Z]+(-RT)?-\d{4,5}|UPENN-GBM-\d{5}|UCSF-PDGM-\d{3,4}|Bra[tT][sS]1\d(_[^_]+){2}_\d)"
    r"([-_](?P<visit>\d{1,3}|FU\d+d))?[-_](?P<name>\D.*)"
)


def standard_scans(root: Path, files: list[Path], contrasts: Contrasts) -> tuple[list[Scan], list[Path]]:
    """The scans among `files` that follow a standard, and the files that are left."""
    root = root.absolute()
    volumes = {path: path.absolute() for path in files if volume_suffix(path)}
    bids = {_bids_subject(path) for path in volumes.values() if path.parent.name == "anat"} - {None}
    has_synthrad = any(volume_stem(path) == MASK and _is_synthrad(path) for path in volumes.values())
    dates, channels = cache(_bids_dates), cache(_nnunet_channels)
    scans, left = [], []
    for path in files:
        place = volumes.get(path)
        if bids and (subject := _bids_subject(path.absolute())) and subject in bids:
            if place and place.parent.name in BIDS_ANATOMY:
                scans.append(_placed(_bids(path, subject, dates(subject), contrasts), root, subject.parent))
        elif place and has_synthrad and _is_synthrad(place):
            # Its case names are unique across its tasks and regions.
            scans.append(replace(_placed(_synthrad(path, place.parent, contrasts), root, place.parent), site=root))
        elif place and NNUNET_FOLDER.fullmatch(place.parent.name):
            scans.append(_placed(_nnunet(path, place.parent, channels, contrasts), root, place.parents[1]))
        elif place and (match := BRATS_IMAGE.fullmatch(volume_stem(path))):
            scan = Scan(match["subject"], match["name"], path, visit=match["visit"] or "", rank=(-len(path.name),))
            scans.append(replace(_placed(scan, root, place.parent), site=root))
        else:
            left.append(path)
    return scans, left


def _placed(scan: Scan, root: Path, top: Path) -> Scan:
    """Folders between the dataset and the standard's `top` are splits, or else sites with their own numbering."""
    between = top.relative_to(root).parts if top.is_relative_to(root) else ()
    split = next((SPLIT_NAMES[part.lower()] for part in between if part.lower() in SPLIT_NAMES), scan.split)
    site = root.joinpath(*(part for part in between if part.lower() not in SPLIT_NAMES))
    return replace(scan, site=site, folder=scan.subject, split=split)


def _bids_subject(path: Path) -> Path | None:
    """The sub-* folder of sub-01/anat/file or sub-01/ses-a/anat/file."""
    folder = path.parent.parent
    folder = folder.parent if folder.name.startswith("ses-") else folder
    return folder if folder.name.startswith("sub-") else None


def _bids(path: Path, subject: Path, dates: dict[str, datetime.date], contrasts: Contrasts) -> Scan:
    *entities, suffix = volume_stem(path).split("_")
    in_folder = path.absolute().parents[1].name
    session = next((entity for entity in (*entities, in_folder) if entity.startswith("ses-")), "")
    details = [entity for entity in entities if not entity.startswith(("sub-", "ses-"))]
    name = " ".join([*details, BIDS_SUFFIXES.get(suffix.lower(), suffix)])
    skip = "not a magnitude image" if {"part-phase", "part-real", "part-imag"} & set(details) else ""
    if entities and entities[0].startswith("sub-") and not path.name.startswith(f"{subject.name}_"):
        skip = f"its name says that it belongs to {entities[0]}"
    return Scan(
        subject.name,
        name,
        path,
        date=dates.get(path.name) or dates.get(session) or date_in(session),
        visit=session,
        rank=(-len(details),),
        contrast=contrasts.of(name) or suffix.lower(),
        skip=skip,
    )


def _bids_dates(subject: Path) -> dict[str, datetime.date]:
    """By session and by file name, from the subject's tables. BIDS shifts dates to 1925 or earlier."""
    dates = {}
    for table in (*subject.glob("*_sessions.tsv"), *subject.glob("*_scans.tsv"), *subject.glob("ses-*/*_scans.tsv")):
        lines = table.read_text("utf-8-sig", "replace").splitlines()
        for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
            name = row.get("session_id") or Path(row.get("filename") or "").name
            with suppress(ValueError):  # n/a
                dates[name] = datetime.date.fromisoformat((row.get("acq_time") or "").strip()[:10])
    return dates


def _is_synthrad(path: Path) -> bool:
    return bool(SYNTHRAD_CASE.fullmatch(path.parent.name))


def _synthrad(path: Path, case: Path, contrasts: Contrasts) -> Scan:
    region, stem = SYNTHRAD_CASE.sub(r"\g<region>", case.name), volume_stem(path)
    is_t1 = stem == "mr" and region == "B" and "mr" not in contrasts.names  # the brain cases' MR is T1-weighted
    return Scan(
        case.name, stem, path, contrast="t1" if is_t1 else stem, skip="" if region in ("B", "HN") else "not a head"
    )


def _nnunet(path: Path, folder: Path, channels: Callable[[Path], dict[int, str]], contrasts: Contrasts) -> Scan:
    """imagesTr/<subject>_0000.nii.gz, with the channels' names in dataset.json, and labelsTr/<subject>.nii.gz."""
    stem = volume_stem(path)
    split: GivenSplit = TEST if folder.name.endswith("Ts") else ""
    if folder.name.startswith("labels"):
        return Scan(stem, "segmentation", path, contrast=MASK, split=split)
    if not (match := NNUNET_IMAGE.fullmatch(stem)):
        return Scan(stem, stem, path, skip="its name lacks nnU-Net's channel number, such as _0000")
    name = channels(folder.parent).get(int(match["channel"]), f"channel {match['channel']}")
    return Scan(match["subject"], name, path, contrast=contrasts.of(name) or name.lower(), split=split)


def _nnunet_channels(dataset: Path) -> dict[int, str]:
    try:
        fields = json.loads((dataset / "dataset.json").read_bytes())
        names = fields.get("channel_names") or fields["modality"]  # the second is nnU-Net 1's
        return {int(number): str(name) for number, name in names.items()}
    except (OSError, ValueError, KeyError, AttributeError, RecursionError) as error:
        raise MRSynthError(
            f"{dataset} is laid out for nnU-Net, but has no readable dataset.json that names its channels. "
            'Add one, such as {"channel_names": {"0": "CT", "1": "T2"}}.'
        ) from error
