"""The volumes that are written for the user, as kinds of output. Each is known by the mark in its header."""

from pathlib import Path

from mrsynth.outputs.kinds import Kind
from mrsynth.volumes import files
from mrsynth.volumes.provenance import copy_role_of


def synthetic_kind(kind: str) -> Kind:
    """A volume file marked synthetic, whose `Provenance.kind` is "image", "expected error" or "difference"."""

    def is_ours(path: Path) -> bool:
        mark = files.read_provenance(path)
        return bool(mark and mark.identity and mark.kind == kind)  # another tool's "SYNTHETIC" has no identity

    return Kind("synthetic image" if kind == "image" else f"{kind} map", is_ours)


def _copy_kind(role: str) -> Kind:
    return Kind(f"{role} volume", lambda path: copy_role_of(files.read_notes(path)) == role)


SYNTHETIC_IMAGE, EXPECTED_ERROR_MAP, DIFFERENCE_MAP = map(synthetic_kind, ("image", "expected error", "difference"))
CONVERTED, RESAMPLED = map(_copy_kind, ("converted", "resampled"))  # mark their images with `mark_copy`
