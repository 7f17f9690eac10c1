"""Where a volume file keeps its voxel bytes, and whether they are all there. Needs only the standard library.

ITK ignores the checksum of NRRD and MetaImage voxels, and fills the memory that a header claims before it reads any.
"""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.formats import FORMATS, METAIMAGE, NRRD, header_of, volume_stem, volume_suffix

HEADER_BYTES = 2**20
CHUNK_BYTES = 2**16  # inflates to at most 66 MB
MOST_INFLATION = 1032  # the limit of the deflate format
HEADER_END = re.compile(rb"\r?\n\r?\n|^ElementDataFile\s*=(?! *LIST).*\n", re.MULTILINE)
COMPRESSED = re.compile(rb"^(encoding: *gz|CompressedData *= *true)", re.MULTILINE | re.IGNORECASE)
AS_TEXT = re.compile(rb"^(encoding: *(ascii|te?xt)|BinaryData *= *false)", re.MULTILINE | re.IGNORECASE)
BZIP2 = re.compile(rb"^encoding: *bz", re.MULTILINE | re.IGNORECASE)
DATA_FILE = re.compile(rb"^(?:data ?file:|ElementDataFile *=) *(.*\S)", re.MULTILINE | re.IGNORECASE)
LISTED = re.compile(r"LIST( +\w+)?")  # the names follow, one on each line
NUMBERED = re.compile(r"([^%]*%\d{0,2}d[^%]*?) +(-?\d+) +(-?\d+)(?: +(-?[1-9]\d*))?(?: +\d)?")  # first, last, step


@dataclass(frozen=True)
class Payload:
    """The voxel bytes of a NRRD or MetaImage file."""

    paths: tuple[Path, ...]
    start: int  # within each of them
    header: bytes

    @property
    def compressed(self) -> bool:
        return bool(COMPRESSED.search(self.header))

    @property
    def stored_bytes(self) -> int:
        return sum(path.stat().st_size - self.start for path in self.paths)

    def verify(self, voxels: int, voxel_bytes: int) -> None:
        """Raise EOFError if there are fewer voxels than the header says, or zlib.error if they are damaged."""
        needed = voxels * (1 if AS_TEXT.search(self.header) else voxel_bytes)
        found = sum(self._inflated_bytes(path, needed) for path in self.paths) if self.compressed else self.stored_bytes
        if found < needed:
            raise EOFError

    def _inflated_bytes(self, path: Path, needed: int) -> int:
        inflater, count = zlib.decompressobj(32 + zlib.MAX_WBITS), 0  # gzip or zlib
        with path.open("rb") as file:
            file.seek(self.start)
            for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
                while chunk:
                    count += len(inflater.decompress(chunk))
                    if count > 2 * needed or (inflater.eof and count >= needed):
                        return count
                    chunk = inflater.unused_data
                    if ended := inflater.eof:  # parallel packers write several streams in a row
                        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        if count and ended:
            return count
        raise EOFError


def files_of(path: Path) -> list[Path]:
    """A volume file, and then the separate data files that belong to it. A missing one is refused by name."""
    path = header_of(path)
    suffix = volume_suffix(path) if path.is_file() else ""
    if suffix.startswith(".hdr"):
        names = [path.with_name(volume_stem(path) + ending) for ending in (".img", ".IMG", ".img.gz", ".IMG.GZ")]
        return [path, _existing(next(filter(Path.is_file, names), names[0]), path)]
    data_files = find_payload(path).paths if FORMATS.get(suffix) in (NRRD, METAIMAGE) else ()
    return list(dict.fromkeys([path, *data_files]))


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Unpack by content, since some browsers unpack a download and keep its name."""
    with path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def text_header(path: Path) -> bytes:
    """That of a NRRD or MetaImage file. A list of data files is part of it."""
    with path.open("rb") as file:
        start = file.read(HEADER_BYTES)
    return start[: end.end()] if (end := HEADER_END.search(start)) else start


def find_payload(path: Path) -> Payload:
    """Read from a NRRD or MetaImage header where the voxels are, and how they are packed."""
    header = text_header(path)
    if BZIP2.search(header):
        raise MRSynthError(f"{path} is compressed with bzip2, which cannot be read. Save it with gzip, or raw.")
    named = DATA_FILE.search(header)
    if not named or named[1].upper() == b"LOCAL":
        return Payload((path,), len(header), header)
    lines = header[named.start(1) :].decode(errors="surrogateescape").splitlines()
    return Payload(tuple(_existing(path.parent / name, path) for name in _data_names(lines)), 0, header)


def _data_names(lines: list[str]) -> Iterator[str]:
    """`lines` start with the header's data file field."""
    field = lines[0].strip()
    if LISTED.fullmatch(field):
        yield from filter(None, map(str.strip, lines[1:]))
    elif numbered := NUMBERED.fullmatch(field):
        first, last, step = (int(number or 1) for number in numbered.groups()[1:])
        yield from (numbered[1] % number for number in range(first, last + (1 if step > 0 else -1), step))
    else:
        yield field


def _existing(data_file: Path, header: Path) -> Path:
    if not data_file.is_file():
        raise MRSynthError(f"{header} needs its data file, {data_file.name}. Keep the two together.")
    return data_file
