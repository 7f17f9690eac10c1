"""Our notes in a NIfTI file: the synthetic mark, and warnings. Needs only the standard library.

The header's two free texts hold 102 characters. The rest goes into a comment extension, as JSON, which the standard
places between the header and the voxels, and which other readers pass over.
"""

import json
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

from mrsynth.volumes.provenance import FINGERPRINT_KEY, FULL_KEY, NOTE_KEY, WARNINGS_KEY

DATA_START = 352  # in a NIfTI-1 file without extensions: the header, then four bytes that say if any follow
VOX_OFFSET = 108
TEXT_FIELDS = {NOTE_KEY: (148, 80), FINGERPRINT_KEY: (228, 24)}  # the offset and length of `descrip` and `aux_file`
EXTENDED_KEYS = (FULL_KEY, WARNINGS_KEY)
COMMENT = 6  # NIFTI_ECODE_COMMENT
MOST_EXTENSION_BYTES = 2**20


def header_with_notes(plain: bytes, notes: Mapping[str, str]) -> bytes:
    """What to write in place of the first `DATA_START` bytes of a .nii file that ITK wrote on this computer."""
    header = bytearray(plain)
    for key, (offset, length) in TEXT_FIELDS.items():
        header[offset : offset + length] = notes.get(key, "").encode()[: length - 1].ljust(length, b"\0")
    if extended := {key: notes[key] for key in EXTENDED_KEYS if key in notes}:
        text = json.dumps(extended).encode()
        text += b" " * (-(8 + len(text)) % 16)  # an extension's size, with its own 8 bytes, is a multiple of 16
        header[DATA_START - 4] = 1
        header += struct.pack("=ii", 8 + len(text), COMMENT) + text
        struct.pack_into("=f", header, VOX_OFFSET, len(header))
    return bytes(header)


def extended_notes(file: IO[bytes], byte_order: str, end: int) -> dict[str, str]:
    """Our notes among the extensions. `file` stands just after the header, and the voxels start at `end`."""
    if not file.read(4).strip(b"\0"):
        return {}
    block, at = file.read(min(max(end - file.tell(), 0), MOST_EXTENSION_BYTES)), 0
    while at + 8 <= len(block):
        size, code = struct.unpack_from(f"{byte_order}ii", block, at)
        text = block[at + 8 : at + size].rstrip(b"\0")
        if code == COMMENT and text.startswith(b'{"MRSynthesis_'):
            with suppress(ValueError, RecursionError):
                return {key: str(note) for key, note in json.loads(text).items() if key in EXTENDED_KEYS}
        at += max(size, 16)
    return {}
