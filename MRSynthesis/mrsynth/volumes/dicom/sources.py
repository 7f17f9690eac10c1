"""The files that may be DICOM: those named, those below a folder, and those in a zip."""

import errno
import io
import logging
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal

from mrsynth.core.errors import MRSynthError, describe
from mrsynth.outputs.scratch import PREFIX
from mrsynth.volumes.formats import is_archive

MAX_ARCHIVE_BYTES = 8 * 2**30  # unpacked
MAX_ARCHIVE_FILES = 50_000
PACKINGS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
ENCRYPTED = 0x1  # among a zip entry's flags
NO_FILE = re.compile("/$|^__MACOSX/")
DIRECTORY_ENTRY = b"PK\1\2"
LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extra field, which follow it
MOST_EMPTY_ELEMENTS = 1000  # in a row
MAX_INFLATED_BYTES, MAX_INFLATION = 64 * 2**20, 20  # a deflated file may pass one of these, but not both

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArchiveMember:
    """A file in a zip. It is read where it is, so no copy of a patient's images lands on the disk."""

    parent: Path  # the zip
    place: str  # within it
    start: int  # of its header, in bytes; two members may have one name
    entry: zipfile.ZipInfo = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.place.rpartition("/")[2]

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[BinaryIO]:
        """A `ZipFile` would either stay open, and a dataset may have too many for that, or be listed for each file."""
        with self.parent.open(mode) as archive:
            archive.seek(self.start)
            archive.seek(sum(LOCAL_HEADER.unpack(archive.read(LOCAL_HEADER.size))), os.SEEK_CUR)
            member: Any = zipfile.ZipExtFile(archive, "r", self.entry)
            yield io.BufferedReader(member, 2**16)  # pydicom often steps back, and each time a zip would start over

    def __str__(self) -> str:
        return f"{self.parent}{os.sep}{self.place}"


class Bounded:
    """An open DICOM file for pydicom, which ends the reading of a damaged one before it takes minutes or gigabytes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._empty_elements = file, 0
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int = -1) -> bytes:
        content = self._file.read(size)
        # pydicom takes every eight bytes of a file that has turned to zeros for an element.
        self._empty_elements = self._empty_elements + 1 if content == bytes(8) else 0
        if self._empty_elements > MOST_EMPTY_ELEMENTS:
            raise ValueError("the file has turned to zeros")
        if size < 0:  # it asks for all the rest only to inflate it
            limit = max(MAX_INFLATED_BYTES, MAX_INFLATION * len(content))
            if len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, limit)) == limit:
                raise ValueError("the file inflates past the limit")
        return content


DicomFile = Path | ArchiveMember
DicomSource = Path | Sequence[DicomFile]


def files_under(source: DicomSource) -> Iterator[DicomFile]:
    """The files named, and all in the folders and zips named. A DICOMDIR stands for its folder."""
    for path in [source] if isinstance(source, Path) else source:
        if isinstance(path, ArchiveMember):
            yield path
        elif not (path := Path(path)).exists():
            raise MRSynthError(f"{path} {'is a link that leads nowhere' if path.is_symlink() else 'does not exist'}.")
        elif is_archive(path):
            yield from _members(path)
        elif path.is_dir() or path.name.upper() == "DICOMDIR":
            yield from _walk(path if path.is_dir() else path.parent)
        elif path.is_file():
            yield path


def size_of(file: DicomFile) -> int:
    """In bytes."""
    return file.entry.file_size if isinstance(file, ArchiveMember) else file.stat().st_size


def folder_of(file: DicomFile) -> Path:
    """For a file in a zip, this runs through the zip, and serves only to tell folders apart."""
    return Path(str(file)).parent


def _walk(top: Path) -> Iterator[Path]:
    """Linked folders are followed, but each folder is entered once, and none that holds `top`."""
    seen = {top.resolve(), *top.resolve().parents}
    for folder, children, names in os.walk(top, onerror=_warn_unopened, followlinks=True):
        places = {Path(folder, child).resolve(): child for child in sorted(children) if not child.startswith(PREFIX)}
        children[:] = [child for place, child in places.items() if place not in seen]
        seen.update(places)
        yield from (file for name in sorted(names) if (file := Path(folder, name)).is_file())


def _warn_unopened(error: OSError) -> None:
    log.warning("%s It is left out.", describe(error))


def _members(path: Path) -> list[ArchiveMember]:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not NO_FILE.search(entry.filename)]
            if obstacle := _obstacle(entries):
                raise MRSynthError(f"{path} {obstacle}. Unpack it, and give the folder.")
            for entry in entries:
                archive.open(entry).close()  # which compares the zip's directory with the file's own header
                if DIRECTORY_ENTRY in entry.comment:  # a wrong length has hidden the entries that follow
                    raise ValueError
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which a place before the start gives
            raise
        raise MRSynthError(f"{path} is cut short, damaged, or not a zip file. Copy or download it again.") from error
    members = [ArchiveMember(path, entry.filename, entry.header_offset, entry) for entry in entries]
    return sorted(members, key=lambda member: member.place)


def _obstacle(entries: list[zipfile.ZipInfo]) -> str:
    # No member can give more bytes than its entry states, so these limits hold whatever the content.
    if len(entries) > MAX_ARCHIVE_FILES or sum(entry.file_size for entry in entries) > MAX_ARCHIVE_BYTES:
        return f"is over the limit for a zip, of {MAX_ARCHIVE_FILES:,} files and {MAX_ARCHIVE_BYTES >> 30} GB unpacked"
    if any(entry.flag_bits & ENCRYPTED for entry in entries):
        return "needs a password"
    if any(entry.compress_type not in PACKINGS for entry in entries):
        return "is packed by a method that cannot be read"
    return ""
