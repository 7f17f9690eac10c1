"""The refusal of a dataset whose paths do not show who is who, with the layouts that fit and a draft manifest."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.datasets import names
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.doubts import doubts
from mrsynth.datasets.found import Found
from mrsynth.datasets.placing import Layout, Placed
from mrsynth.datasets.sheet import sheet_text
from mrsynth.datasets.template import Template
from mrsynth.outputs.atomic import write_text
from mrsynth.outputs.scratch import output_folder_mode

MOST_TRIED = 60  # scans on which the layouts are compared

# A layout is put together from one of each. "_" stands for a separator, and "@" for one of `_WHO`.
_ABOVE = ("", "{site}/", "{site}/{site}/")
_WHO = ("{subject}", "{subject}_{visit}", "{subject}[_{visit}]", "{visit}_{subject}", "{subject}{visit}")
_WHAT = (
    "@/{contrast}",
    "@_{contrast}",
    "{contrast}/@",
    "{contrast}_@",
    "@/{visit}/{contrast}",
    "@/{visit}_{contrast}",
    "@/{contrast}_{visit}",
    "@_{contrast}_{visit}",
    "{contrast}/@/{visit}",
    "{visit}/@/{contrast}",
    "{visit}/@_{contrast}",
    "{contrast}/{site}/@",
    "{contrast}/{visit}/@",
)


def refusal(
    root: Path,
    cause: str,
    found: list[Found],
    needed: list[Found],
    prefix: tuple[str, ...],
    contrasts: Contrasts,
    draft: Path | None,
) -> MRSynthError:
    """`needed` are those of the scans `found` that a layout has to fit. They share the folders `prefix`."""
    lines = [f"{root} does not show who is who: {cause}"]
    layouts = _likeliest(root, needed, prefix, contrasts)
    readings = [layout.place(found)[0] for layout in layouts]
    for title, layout, placed in zip(("The likeliest layout", "Another"), layouts, readings, strict=False):
        patients = list(dict.fromkeys(one.patient for one in placed if one.scan.contrast in contrasts.used))
        count = "1 patient," if len(patients) == 1 else f"{len(patients)} patients, such as"
        lines.append(f"{title} is '{layout.template.text}'. It gives {count} {patients[0][1]}.")
    if draft:
        _write_draft(draft, root, readings[0] if readings else [], needed, contrasts)
        lines.append(f"You can also correct the subjects in {draft}, and give that as the dataset.")
    elif not layouts:
        lines.append("List the scans in a manifest. A dry run of prepare writes a draft of one.")
    hint = Hint("layout", "take the likeliest", layouts[0].template.text) if layouts else None
    return MRSynthError("\n".join(lines), hint=hint)


def _likeliest(root: Path, needed: list[Found], prefix: tuple[str, ...], contrasts: Contrasts) -> list[Layout]:
    """Up to two layouts that fit every scan, and differ in who is who."""
    tried = list(dict.fromkeys([*needed[: MOST_TRIED // 2], *needed[-MOST_TRIED // 2 :]]))
    ranked = []
    for text in dict.fromkeys(_templates(len(prefix))):
        layout = Layout(Template(text), root, (), contrasts)
        if all(map(layout.readings, tried)):
            placed = [one for one in layout.place(tried)[0] if one.scan.contrast in contrasts.used]
            if placed:
                ranked.append((_oddness(placed, contrasts), layout, [one.patient for one in placed]))
    best: dict[tuple[int, ...], Layout] = {}
    for _, layout, patients in sorted(ranked, key=lambda entry: entry[0]):
        grouping = tuple(map(patients.index, patients))
        if len(best) < 2 and grouping not in best and all(map(layout.readings, needed)):
            best[grouping] = layout
    return list(best.values())


def _templates(shared: int) -> Iterator[str]:
    for depth, what, above, who in product({shared: 0, max(shared - 1, 0): 0}, _WHAT, _ABOVE, _WHO):
        if f"{what}{who}".count("{visit}") < 2:
            for inner, outer in product("_- ", repeat=2):
                yield "*/" * depth + above + what.replace("_", outer).replace("@", who.replace("_", inner))


def _oddness(placed: list[Placed], contrasts: Contrasts) -> tuple[int, ...]:
    """A layout is likelier if it leaves no doubt, pairs many scans, and has visits that sound like visits."""
    cases: dict[object, set[str]] = {}
    for one in placed:
        cases.setdefault((one.patient, "" if one.scan.date else one.scan.visit), set()).add(one.scan.contrast)
    patients = {one.patient for one in placed}
    sites, subjects = map(set, zip(*patients, strict=True))
    visits = {text for one in placed for text in one.fields["{visit}"]}
    are_known = all(names.PERHAPS_VISIT.fullmatch(text) for text in visits)
    joins_visits = len({(one.patient, *one.fields["{visit}"]) for one in placed}) > len(patients)
    return (
        bool(visits) and not (are_known or joins_visits),
        not any(some >= set(contrasts.wanted) for some in cases.values()),
        len(patients) == 1,
        any(doubts(placed, contrasts)),
        not (visits and are_known),
        len(sites) >= len(subjects) and not any(name[-2:].isdigit() for name in subjects),
    )


def _write_draft(path: Path, root: Path, placed: list[Placed], needed: list[Found], contrasts: Contrasts) -> None:
    """Without a reading, the subjects are left for the user to fill in. An earlier draft may hold edits, and stays."""
    if os.path.lexists(path):
        return
    rows = []
    for scan in [one.scan for one in placed] or [one.without_split().scan for one in needed]:
        site = scan.site.relative_to(root.absolute()).parts if placed else ()
        subject = f"{scan.subject} ({' '.join(site)})" if site else scan.subject
        contrast = scan.contrast or contrasts.of(scan.name, scan.modality)
        if not scan.skip and (contrast or not placed):
            verdict = (subject, scan.visit, contrast, scan.split, scan.date)
            rows.append((*verdict, scan.name, scan.path.absolute(), scan.series))
    path.parent.mkdir(output_folder_mode(), parents=True, exist_ok=True)
    write_text(path, sheet_text(("subject", "visit", "contrast", "split", "date", "scan", "path", "series"), rows))
