"""The scans of a dataset folder, each with the subject that a standard, a template or its header gives it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import Person, combined
from mrsynth.datasets import names
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.doubts import doubts, visits_in_names
from mrsynth.datasets.found import Found, find_scans
from mrsynth.datasets.placing import Layout, Placed
from mrsynth.datasets.scans import KEPT_APART, LEFT_OUT, Scan, warn
from mrsynth.datasets.standards import standard_scans
from mrsynth.datasets.suggestions import refusal
from mrsynth.datasets.template import Template
from mrsynth.datasets.walk import files_below
from mrsynth.volumes.contrast_names import DERIVED, MASK

PLAIN = (
    "{subject}/{contrast}",
    "{contrast}/{contrast}_{subject}",
    "{contrast}/{subject}[_{contrast}]",
    "{subject}_{contrast}",
    "{contrast}_{subject}",
)
"""What is tried, in this order, if no layout is given. Each allows folders for splits, and for visits."""


def scans_in(root: Path, contrasts: Contrasts, layout: str | None, draft: Path | None) -> Iterator[Scan]:
    """Every scan in or below the folder `root`. See `find.survey` for the arguments."""
    files = list(files_below(root))
    scans, others = standard_scans(root, files, contrasts) if layout is None else ([], files)
    found = find_scans(root, others, contrasts)
    if scans and len(scans) >= len(_needed(found, contrasts)):
        scans += _left_out(found, "the dataset's standard", contrasts)  # they may be the same people in another form
    else:
        scans = _by_template(root, find_scans(root, files, contrasts) if scans else found, contrasts, layout, draft)
    for scan in scans:
        if not (scan.skip or scan.files or os.path.exists(scan.path)):  # noqa: PTH110
            warn(LEFT_OUT, f"{scan.path} is a link that leads nowhere, and is left out.")
            scan = replace(scan, skip="a link that leads nowhere")
        yield scan


def _by_template(
    root: Path, found: list[Found], contrasts: Contrasts, given: str | None, draft: Path | None
) -> list[Scan]:
    needed = _needed(found, contrasts)
    prefix = _shared_folders([one.without_split() for one in needed])
    misfits, causes, empty = [], [], []
    for layout in _layouts(root, prefix, found, contrasts, given):
        if misfit := _misfit(layout, needed):
            misfits.append("/".join(misfit.parts))
            continue
        placed, others = layout.place(found)
        if not any(one.scan.contrast in contrasts.used for one in placed):
            empty.append((layout, placed, others))
        elif given is None and (cause := next(doubts(placed, contrasts), "")):
            causes.append(cause)
        else:
            return _scans(layout, placed, others, is_given=given is not None)
    if empty and not causes:  # nothing in it is of use, and the pairing table will say why
        return _scans(*max(empty, key=lambda reading: len(reading[1])), is_given=given is not None)
    wanted = f"the layout '{given}'" if given else "a plain layout with the other scans"
    cause = causes[0] if causes else f"{misfits[0]} does not fit {wanted}."
    raise refusal(root, cause, found, needed, prefix, contrasts, draft)


def _layouts(
    root: Path, prefix: tuple[str, ...], found: list[Found], contrasts: Contrasts, given: str | None
) -> list[Layout]:
    """A dataset may be given from a folder above, so a template may start at any of the folders `prefix`."""
    prefixes = [prefix[:depth] for depth in range(len(prefix) + 1)]
    if given is None:
        masks = [one.without_split().parts for one in found if contrasts.of(" ".join(one.parts[-2:])) == MASK]
        # The deepest first, but without losing a folder of masks that lies beside that of the scans.
        prefixes.sort(key=lambda some: (any(parts[: len(some)] != some for parts in masks), -len(some)))
        layouts = [Layout(Template(text, True), root, some, contrasts) for some in prefixes for text in PLAIN]
        return [*layouts, Layout(Template("{contrast}"), root, (), contrasts)]  # one patient, or the headers decide
    if "{subject}" not in given:
        raise MRSynthError(f"The layout '{given}' needs the field {{subject}}, as '{{subject}}/{{contrast}}' has it.")
    return [Layout(Template(given), root, some, contrasts) for some in prefixes]


def _scans(layout: Layout, placed: list[Placed], others: list[Found], is_given: bool) -> list[Scan]:
    placed, contrasts = sorted(placed, key=_order), layout.contrasts
    scans = [one.scan for one in placed] if is_given else list(_with_headers(placed, contrasts))
    if is_given and (doubt := next(visits_in_names({scan.folder for scan in scans}), "")):
        warn(KEPT_APART, f"{doubt} The layout makes them two patients.")
    left_out = _left_out(others, f"the layout {layout.template.text}", contrasts)
    return [*_without_misfiled(scans, placed, contrasts), *left_out]


def _order(one: Placed) -> tuple[bool, str, str]:
    """By split, and then by the subject's folder or else as the files lie. A run knows its data in this order."""
    return not one.scan.split, one.scan.split, one.scan.folder if one.has_folder else ""


def _needed(found: list[Found], contrasts: Contrasts) -> list[Found]:
    """The scans whose path or header mentions a contrast in use. The layout has to fit these."""

    def mentions(name: str) -> bool:
        words = [name] if contrasts.of(name) in (MASK, DERIVED) else [name, *re.split("[-_ .]", name)]
        return any(contrasts.of(word) in contrasts.used for word in words)

    titles = {name for name in _shared_folders(found) if names.unexplained(name, contrasts)}  # such as ct_study
    return [
        one
        for one in found
        if not one.scan.skip
        and (own := contrasts.of(one.scan.name, one.scan.modality)) != DERIVED
        and (own in contrasts.used or any(mentions(part) for part in one.parts if part not in titles))
    ]


def _shared_folders(found: list[Found]) -> tuple[str, ...]:
    folders = [one.parts if one.is_dicom else one.parts[:-1] for one in found]
    return tuple(os.path.commonprefix(folders))  # noqa: RUF071


def _misfit(layout: Layout, needed: list[Found]) -> Found | None:
    """The first scan that does not fit. A few files that lie beside the subjects, and name none, are only strays."""
    strays = []
    for one in needed:
        if not layout.readings(one):
            is_loose = not one.is_dicom and len(one.without_split().parts) <= len(layout.prefix) + 1
            strays.append(one)
            is_named = len(strays) > 1 and names.unexplained(one.scan.name, layout.contrasts)
            if not is_loose or is_named or 2 * len(strays) >= len(needed):
                return strays[0]
    return None


def _with_headers(placed: list[Placed], contrasts: Contrasts) -> Iterator[Scan]:
    """A series is named by its patient ID, unless the user has sorted it into a folder named after a contrast.

    A folder whose headers name several people is a site, and each person's folder is the highest that is theirs alone.
    """
    people: dict[tuple[object, ...], set[Person]] = defaultdict(set)
    for one in placed:
        for depth in range(len(one.branch) + 1 if not one.scan.skip else 0):
            people[one.patient, *one.branch[:depth]].add(one.scan.person)
    sites = {place for place, some in people.items() if combined(some) is None}
    for one in placed:
        scan, folders = one.scan, (one.scan.folder, *one.branch)
        depth = sum((one.patient, *one.branch[:depth]) in sites for depth in range(len(folders)))
        if one.found.is_dicom and (depth or not any(word.lower() in contrasts.names for word in one.words)):
            site, folder = scan.site.joinpath(*folders[:depth]), "/".join(folders[: depth + 1])
            scan = replace(scan, subject=one.found.scan.subject or scan.subject, site=site, folder=folder)
        yield scan


def _without_misfiled(scans: list[Scan], placed: list[Placed], contrasts: Contrasts) -> Iterator[Scan]:
    """Skip a file such as p01/p02_t2.nii.gz, whose folder and name disagree."""
    subjects = {one.scan.folder for one in placed}
    for scan, one in zip(scans, placed, strict=True):
        owner = "" if one.found.is_dicom else names.before_contrast(one.words[-1], contrasts)
        is_alike = re.search(r"\d\d", owner) and re.sub(r"\d", "0", owner) == re.sub(r"\d", "0", scan.subject)
        if owner and not owner.isdigit() and owner != scan.subject and (is_alike or owner in subjects):
            warn(LEFT_OUT, f"{scan.path} lies with {scan.subject}'s scans but is named after {owner}, and is left out.")
            scan = replace(scan, skip=f"its name says that it belongs to {owner}")
        yield scan


def _left_out(found: list[Found], layout: str, contrasts: Contrasts) -> list[Scan]:
    kinds = (*contrasts.used, MASK)
    lost = [one.scan for one in found if not one.scan.skip and contrasts.of(one.scan.name, one.scan.modality) in kinds]
    if lost:
        warn(LEFT_OUT, f"{lost[0].path} does not fit {layout}, and is left out.", len(lost))
    reason = f"it does not fit {layout}"
    return [replace(one.scan, subject=one.scan.name, folder="/", skip=one.scan.skip or reason) for one in found]
