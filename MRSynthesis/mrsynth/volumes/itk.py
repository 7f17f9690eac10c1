"""What goes through ITK: reading NRRD and MetaImage, and writing every format."""

import locale
import math
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrsynth.outputs.atomic import rename
from mrsynth.outputs.scratch import scratch_folder
from mrsynth.volumes.checks import NO_ORIENTATION, check_header
from mrsynth.volumes.formats import FORMATS, METAIMAGE, NRRD, volume_suffix
from mrsynth.volumes.notes import DATA_START, copy_nifti
from mrsynth.volumes.payload import files_of, find_payload
from mrsynth.volumes.provenance import keep_warnings, own_notes

READERS = {NRRD: "NrrdImageIO", METAIMAGE: "MetaImageIO"}
USUAL_INFLATION = 20  # scans pack to between a half and a tenth
ORIENTED = re.compile(rb"^(space directions:|(TransformMatrix|Orientation|Rotation) *=)", re.MULTILINE)
LAS_SPACE = re.compile(rb"^space: *(left-anterior-superior|LAS)\b", re.MULTILINE | re.IGNORECASE)
LAS_TO_LPS = np.array([1.0, -1.0, 1.0])

if sys.platform == "win32":
    # ITK hands UTF-8 paths to the C runtime, which otherwise takes them for the ANSI code page.
    locale.setlocale(locale.LC_CTYPE, ".UTF8")


@contextmanager
def name_for_itk(path: Path) -> Iterator[str]:
    """A name under which SimpleITK can read or write `path`.

    A name that is not UTF-8, as unzip leaves those of a Windows archive, would abort the process. It gets a link.
    """
    if not any("\ud800" <= character <= "\udfff" for character in str(path)):
        yield str(path)
        return
    with scratch_folder() as folder:
        link = folder / f"linked{volume_suffix(path) or path.suffix}"
        link.symlink_to(path.absolute())
        for data_file in files_of(path)[1:] if path.exists() else []:
            beside = os.path.relpath(data_file, path.parent).split(os.sep)[0]  # noqa: PTH206
            with suppress(FileExistsError):
                (folder / beside).symlink_to(path.parent.absolute() / beside)
        yield str(link)


def read_image(path: Path) -> sitk.Image:
    """Read a scalar NRRD or MetaImage volume. A damaged file raises EOFError, RuntimeError or zlib.error."""
    payload = find_payload(path)
    with name_for_itk(path) as name, ThreadPoolExecutor(1) as beside:
        header = sitk.ImageFileReader()
        header.SetImageIO(READERS[FORMATS[volume_suffix(path)]])
        header.SetFileName(name)
        header.ReadImageInformation()
        check_header(header.GetSize(), header.GetNumberOfComponents(), path)
        voxels = math.prod(header.GetSize())
        voxel_bytes = sitk.Image(1, 1, header.GetPixelID()).GetSizeOfPixelComponent()
        verified = beside.submit(payload.verify, voxels, voxel_bytes)
        if not payload.compressed or voxels * voxel_bytes > USUAL_INFLATION * payload.stored_bytes:
            verified.result()  # before ITK takes the memory
        image = header.Execute()
        verified.result()
    if not all(key.isascii() for key in image.GetMetaDataKeys()):  # SimpleITK aborts when given a key in Latin-1
        image = sitk.Cast(image, image.GetPixelID())  # a filter's result has no metadata
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    image = as_3d(image)
    if not ORIENTED.search(payload.header):
        keep_warnings(image, [NO_ORIENTATION])
    elif LAS_SPACE.search(payload.header):
        _place_from_las(image, payload.header)
    return image


def _place_from_las(image: sitk.Image, header: bytes) -> None:
    """ITK 5.4 turns NRRD's left-anterior-superior space into LPS by flipping x instead of y."""

    def vectors(field: bytes) -> np.ndarray:
        line = b"".join(re.findall(rb"^space " + field + rb":.*", header, re.MULTILINE))
        found = [vector.split(b",") for vector in re.findall(rb"\((.*?)\)", line)] or [[0, 0, 0]]
        return np.array(found, float)[:3, :3] * LAS_TO_LPS

    axes = vectors(b"directions")
    image.SetDirection((axes.T / np.linalg.norm(axes, axis=1)).ravel().tolist())
    image.SetOrigin(vectors(b"origin")[0].tolist())


def write_image(image: sitk.Image, path: Path) -> None:
    """Write in place, with our own notes and no other metadata. `path` must lie in a private folder."""
    notes = own_notes(image)
    if set(image.GetMetaDataKeys()) - set(notes):
        image = sitk.Cast(image, image.GetPixelID())  # a filter's result has no metadata
        for key, note in notes.items():
            image.SetMetaData(key, note)
    plain = path.with_name(".plain" + volume_suffix(path).removesuffix(".gz"))  # ITK knows only lower-case endings
    _write_uncompressed(image, plain)
    if plain.suffix == ".nii":
        copy_nifti(plain, path, notes)
    else:
        rename(plain, path)


def as_3d(image: sitk.Image) -> sitk.Image:
    """A plain 3D image from one with one value a voxel, and with fewer axes or with more of length 1."""
    if image.GetDimension() == 3 and "vector" not in image.GetPixelIDTypeAsString():
        return image
    volume = sitk.GetImageFromArray(sitk.GetArrayViewFromImage(image).reshape((*image.GetSize(), 1)[2::-1]))
    axes = image.GetDimension()
    direction = np.eye(max(axes, 3))
    direction[:axes, :axes] = np.reshape(image.GetDirection(), (axes, axes))
    volume.SetDirection(direction[:3, :3].ravel().tolist())
    volume.SetSpacing((*image.GetSpacing(), 1.0)[:3])
    volume.SetOrigin((*image.GetOrigin(), 0.0)[:3])
    return volume


def _write_uncompressed(image: sitk.Image, path: Path) -> None:
    """ITK does not always notice a failed write, and never says why it failed."""
    with name_for_itk(path) as name, suppress(RuntimeError, FileNotFoundError):
        sitk.WriteImage(image, name)
        start = DATA_START if path.suffix == ".nii" else find_payload(path).start
        if path.stat().st_size == start + image.GetNumberOfPixels() * image.GetSizeOfPixelComponent():
            return
    with path.open("ab") as file:
        file.write(bytes(2**16))  # meets the same obstacle, such as a full disk, and the system names it
    raise OSError("the write was cut short")
