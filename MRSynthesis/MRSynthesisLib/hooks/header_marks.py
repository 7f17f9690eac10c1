"""The synthetic mark in the files that Slicer itself writes and reads, where ITK would have put it.

ITK is not used, since SimpleITK stays out of Slicer's process.
"""

import gzip
import re
import shutil
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import slicer
import vtk

from mrsynth.volumes import nifti_notes
from mrsynth.volumes.formats import WRITABLE, volume_suffix
from mrsynth.volumes.provenance import KEYS, Provenance, mark_synthetic, provenance_of
from MRSynthesisLib.scene import tags

NIFTI_HEADER_BYTES = 348  # a header begins with this number, which gives away its byte order
TEXT_HEADER_BYTES = 2**17


class _Metadata(dict[str, str]):
    """Holds a mark in the place of an image."""

    HasMetaDataKey, GetMetaData, SetMetaData = dict.__contains__, dict.__getitem__, dict.__setitem__


def copy_with_mark(plain: Path, marked: Path, provenance: Provenance) -> None:
    """Copy a .nrrd, .mha or .nii file. A name that ends in .gz gets it compressed."""
    mark_synthetic(metadata := _Metadata(), provenance)
    packed = marked.suffix.lower() == ".gz"
    with plain.open("rb") as source, gzip.open(marked, "wb", 1) if packed else marked.open("wb") as copy:
        if plain.suffix == ".nii":
            copy.write(nifti_notes.header_with_notes(source.read(nifti_notes.DATA_START), metadata))
        elif plain.suffix == ".nrrd":  # pairs may follow the first line, and have their backslashes escaped
            pairs = "".join(f"{key}:={value}\n".replace("\\", "\\\\") for key, value in metadata.items())
            copy.write(source.readline() + pairs.encode())
        else:
            copy.write(source.readline() + "".join(f"{key} = {value}\n" for key, value in metadata.items()).encode())
        shutil.copyfileobj(source, copy)


def mark_what_is_loaded() -> None:
    """Slicer reads no mark from a file, so a synthetic volume that it has loaded would pass for an acquired scan."""
    slicer.mrmlScene.AddObserver(slicer.mrmlScene.NodeAddedEvent, _await_file)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _await_file(scene: slicer.vtkMRMLScene, _event: str, node: slicer.vtkMRMLNode) -> None:
    """The loader adds a volume with its voxels, and then refers it to its storage node. A scene has its marks."""

    def on_reference(volume: slicer.vtkMRMLScalarVolumeNode, _event: str) -> None:
        if storage := volume.GetStorageNode():
            volume.RemoveObserver(observer)
            # A file that cannot be read has no mark to give.
            with suppress(OSError, EOFError, struct.error, zlib.error, ValueError, OverflowError):
                if storage.GetFileName() and (made := _read_mark(Path(storage.GetFullNameFromFileName()))):
                    tags.mark(volume, made)

    if node.GetClassName() == "vtkMRMLScalarVolumeNode" and node.GetImageData() and not scene.IsImporting():
        observer = node.AddObserver(node.ReferenceAddedEvent, on_reference)


def _read_mark(path: Path) -> Provenance | None:
    if (suffix := volume_suffix(path)) not in WRITABLE:
        return None
    with cast(IO[bytes], gzip.open(path) if suffix.endswith(".gz") else path.open("rb")) as file:
        return provenance_of(_nifti_notes(file) if suffix.startswith(".nii") else _text_notes(file))


def _nifti_notes(file: IO[bytes]) -> _Metadata:
    header = file.read(NIFTI_HEADER_BYTES)
    order = "<" if struct.unpack_from("<i", header)[0] == NIFTI_HEADER_BYTES else ">"
    texts = {
        key: header[offset : offset + length].partition(b"\0")[0].decode(errors="replace")
        for key, (offset, length) in nifti_notes.TEXT_FIELDS.items()
    }
    end = int(struct.unpack_from(f"{order}f", header, nifti_notes.VOX_OFFSET)[0])
    return _Metadata(texts | nifti_notes.extended_notes(file, order, end))


def _text_notes(file: IO[bytes]) -> _Metadata:
    lines = re.findall(rf"(?m)^({'|'.join(KEYS)})(:=| = )(.*)", file.read(TEXT_HEADER_BYTES).decode(errors="replace"))
    return _Metadata({key: value.replace("\\\\", "\\") if sign == ":=" else value for key, sign, value in lines})
