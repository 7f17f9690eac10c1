"""The way in: from the paths that a user gives to cases."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.contrasts import Contrasts, Names
from mrsynth.datasets.layouts import scans_in
from mrsynth.datasets.manifest import read_manifest
from mrsynth.datasets.pairing import MAX_DAYS, Pairing, pair
from mrsynth.datasets.scans import Case, Scan
from mrsynth.volumes.formats import is_volume_file

DRAFT = "manifest-draft.csv"
NO_MANIFESTS = (".xlsx", ".xls", ".ods", ".dcm", ".zip")


def survey(
    paths: Sequence[str | Path],
    sources: Names,
    targets: Names,
    patterns: Mapping[str, str] | None = None,
    max_days: int = MAX_DAYS,
    *,
    extras: Names = (),
    layout: str | None = None,
    draft: Path | None = None,
) -> Pairing:
    """Every scan in the datasets, with what becomes of it. No voxels are read.

    Args:
        paths: Dataset folders and CSV manifests.
        sources, targets: Contrasts, as "t1+t2" or as a sequence. A case is paired when it has all of them.
        patterns: Regular expressions for scans' names, by contrast.
        max_days: The most days between the scans of a paired case.
        extras: Further contrasts that the caller uses where a subject has them, alone too, such as "labels".
        layout: How the paths in the folders are made, such as "{subject}_{visit}/{contrast}". Without it, a folder
            has to follow a standard or a plain layout, or be DICOM whose headers say who is who.
        draft: Where to write a draft manifest if a folder is refused for its layout. An existing file is kept.
    """
    contrasts = Contrasts(sources, targets, patterns, extras)
    return pair((_scans(Path(path), contrasts, layout, draft) for path in paths), contrasts, max_days)


def require_cases(pairing: Pairing) -> list[Case]:
    """The pairing's cases, or a refusal if it has none."""
    if cases := pairing.cases:
        return cases
    for entry in pairing.entries:
        if entry.scan.contrast in pairing.wanted:
            raise MRSynthError(
                f"The dataset has no usable {' or '.join(pairing.wanted)} scan. "
                f"{entry.scan.path}, for one, is skipped: {entry.reason.rstrip('.')}."
            )
    if any(entry.scan.name.endswith("_0000") for entry in pairing.entries):
        raise MRSynthError("The files are named for nnU-Net. Put them in a folder imagesTr, beside their dataset.json.")
    seen = sorted({entry.scan.contrast for entry in pairing.entries} - {""})
    raise MRSynthError(
        f"The dataset has no usable {' or '.join(pairing.wanted)} scan (found: {', '.join(seen) or 'none'}). "
        f"Give a folder of subject folders with files such as {pairing.wanted[0]}.nii.gz, or a CSV manifest."
    )


def _scans(path: Path, contrasts: Contrasts, layout: str | None, draft: Path | None) -> list[Scan]:
    if not os.path.exists(path):  # noqa: PTH110
        raise MRSynthError(f"{path} {'is a link that leads nowhere' if path.is_symlink() else 'does not exist'}.")
    if is_volume_file(path) or (path.is_file() and path.suffix.lower() in NO_MANIFESTS):
        raise MRSynthError(f"{path} is no dataset. Give a folder of subjects, or a manifest saved as CSV.")
    scans = list(scans_in(path, contrasts, layout, draft) if path.is_dir() else read_manifest(path, contrasts))
    for scan in scans:
        _require_unicode(scan.path.absolute())
    return scans


def _require_unicode(path: Path) -> None:
    """Such a name, as unzip leaves from a Windows archive, could not be written into the pairing table."""
    try:
        str(path).encode()
    except UnicodeEncodeError as error:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise MRSynthError(
            f"{shown} is not named in UTF-8. Rename it; the program convmv renames a whole tree."
        ) from error
