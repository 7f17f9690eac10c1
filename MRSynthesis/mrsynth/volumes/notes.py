"""Our notes in a volume file's header: the synthetic mark, and warnings. Needs only the standard library.

NRRD and MetaImage keep any key. NIfTI's two free texts hold 102 characters, so the rest goes into a comment extension,
as JSON, which the standard places between the header and the voxels, and which other readers pass over.
"""

import json
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from mrsynth.volumes.formats import FORMATS, METAIMAGE, NRRD, volume_suffix
from mrsynth.volumes.payload import opened, text_header
from mrsynth.volumes.provenance import FINGERPRINT_KEY, FULL_KEY, KEYS, NOTE_KEY, WARNINGS_KEY

PAIR = re.compile(rf"^({'|'.join((*KEYS, WARNINGS_KEY))})(:=| = )(.*?)\r?$", re.MULTILINE)
DATA_START = 352  # in a NIfTI-1 file without extensions: the header, then four bytes that say if any follow
# By the header's length, which is its first number: the place of `descrip`, and the place and type of `vox_offset`.
NIFTI_FIELDS = {348: (148, 108, "f"), 540: (240, 168, "q")}
FREE_TEXTS = {NOTE_KEY: (0, 80), FINGERPRINT_KEY: (80, 24)}  # `descrip` and `aux_file`: the start and the length
EXTENDED_KEYS = (FULL_KEY, WARNINGS_KEY)
COMMENT = 6  # NIFTI_ECODE_COMMENT
CHUNK_BYTES = 2**20


class Notes(dict[str, str]):
    """Answers as a SimpleITK image's metadata does, under the keys that ITK gives."""

    HasMetaDataKey, GetMetaData, SetMetaData = dict.__contains__, dict.__getitem__, dict.__setitem__


def read_notes(path: Path) -> Notes:
    """Empty if the header cannot be read."""
    with suppress(OSError, EOFError, ValueError, OverflowError, struct.error, zlib.error):
        if FORMATS.get(volume_suffix(path)) in (NRRD, METAIMAGE):
            pairs = PAIR.findall(text_header(path).decode(errors="replace"))
            return Notes({key: value.replace("\\\\", "\\") if sign == ":=" else value for key, sign, value in pairs})
        with opened(path) as file:
            return Notes(_nifti_notes(file))
    return Notes()


def copy_nifti(plain: Path, path: Path, notes: Mapping[str, str]) -> None:
    """Copy a .nii file that ITK wrote on this computer, with these notes. A name that ends in .gz gets it packed."""
    with plain.open("rb") as source, path.open("wb") as file:
        chunks = chain([_with_notes(source.read(DATA_START), notes)], iter(partial(source.read, CHUNK_BYTES), b""))
        file.writelines(_compressed(chunks) if path.suffix.lower() == ".gz" else chunks)


def _nifti_notes(file: IO[bytes]) -> Iterator[tuple[str, str]]:
    header = file.read(4)
    order = "<" if header[:1] != b"\0" else ">"
    if (length := struct.unpack(f"{order}i", header)[0]) not in NIFTI_FIELDS:
        return
    header += file.read(length - 4)
    texts, offset, kind = NIFTI_FIELDS[length]
    for key, (start, size) in FREE_TEXTS.items():
        yield key, header[texts + start :][:size].partition(b"\0")[0].decode(errors="replace")
    if not file.read(4).strip(b"\0"):
        return
    room = int(struct.unpack_from(order + kind, header, offset)[0]) - file.tell()  # the offset is 0 in a .hdr
    block, at = file.read(room if 0 <= room < CHUNK_BYTES else CHUNK_BYTES), 0
    while at + 8 <= len(block):
        size, code = struct.unpack_from(f"{order}ii", block, at)
        text = block[at + 8 : at + size].rstrip(b"\0")
        if code == COMMENT and text.startswith(b'{"MRSynthesis_'):
            with suppress(ValueError, RecursionError):
                yield from ((key, str(note)) for key, note in json.loads(text).items() if key in EXTENDED_KEYS)
        at += max(size, 16)


def _with_notes(plain: bytes, notes: Mapping[str, str]) -> bytes:
    header, (texts, offset, kind) = bytearray(plain), NIFTI_FIELDS[DATA_START - 4]
    for key, (start, size) in FREE_TEXTS.items():
        struct.pack_into(f"{size}s", header, texts + start, notes.get(key, "").encode()[: size - 1])
    if extended := {key: notes[key] for key in EXTENDED_KEYS if key in notes}:
        text = json.dumps(extended).encode()
        text += b" " * (-(8 + len(text)) % 16)  # an extension's size, with its own 8 bytes, is a multiple of 16
        header[DATA_START - 4] = 1
        header += struct.pack("=ii", 8 + len(text), COMMENT) + text
        struct.pack_into(f"={kind}", header, offset, len(header))
    return bytes(header)


def _compressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A gzip stream with no name and no time in it, so that equal volumes give equal files."""
    # Scans repeat little but their background, so a search for anything except runs is wasted time.
    deflater = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS, memLevel=9, strategy=zlib.Z_RLE)
    yield from map(deflater.compress, chunks)
    yield deflater.flush()
