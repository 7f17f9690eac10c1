"""The parts of NIfTI that ITK gets silently wrong or does slowly.

ITK accepts a file that is cut short, reads NaN as 0 (water, on CT) and drops the shear of a tilted scan.
"""

import gzip
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrsynth.volumes.checks import is_sheared

HEADER_BYTES = 348
DATA_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns
CHUNK_BYTES = 2**21
THREADS = 4
GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # no name and no time: equal volumes give equal files


def read_nifti(path: Path, header: sitk.ImageFileReader) -> sitk.Image:
    """Read the voxels of a scalar volume whose header ITK has accepted."""
    size = (*header.GetSize(), 1, 1)[:3]
    with path.open("rb") as raw:
        packed = raw.read(2) == GZIP_HEADER[:2]  # some browsers unpack a download and keep its name
    with gzip.open(path) if packed else path.open("rb") as file:
        fields = file.read(HEADER_BYTES)
        order = "<" if struct.unpack_from("<i", fields)[0] == HEADER_BYTES else ">"
        offset, slope, intercept = struct.unpack_from(f"{order}3f", fields, 108)
        voxels = np.empty(size[::-1], order + DATA_TYPES[int(header.GetMetaData("datatype"))])
        file.seek(max(int(offset), HEADER_BYTES))
        for plane in voxels:
            if file.readinto(plane.data.cast("B")) < plane.nbytes:
                raise EOFError
        file.read(1)  # gzip tests its checksum on reaching the end
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    if slope and np.isfinite([slope, intercept]).all() and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32, copy=False)
        voxels *= slope
        voxels += intercept
    image = sitk.GetImageFromArray(voxels)
    copy_geometry(header, image)
    if int(header.GetMetaData("sform_code")) > 0:
        rows = np.reshape(struct.unpack_from(f"{order}12f", fields, 280), (3, 4))
        _keep_shear(image, rows * [[-1], [-1], [1]] * MM_PER_UNIT.get(fields[123] & 7, 1.0))  # RAS to LPS
    return image


def copy_geometry(header: sitk.ImageFileReader, image: sitk.Image) -> None:
    """Give a 3D image the geometry of a header that may have fewer axes, or more of length 1."""
    axes = header.GetDimension()
    direction = np.eye(max(axes, 3))
    direction[:axes, :axes] = np.reshape(header.GetDirection(), (axes, axes))
    image.SetDirection(direction[:3, :3].ravel().tolist())
    image.SetSpacing((*header.GetSpacing(), 1.0, 1.0)[:3])
    image.SetOrigin((*header.GetOrigin(), 0.0, 0.0)[:3])


def _keep_shear(image: sitk.Image, affine: np.ndarray) -> None:
    spacing = np.linalg.norm(affine[:, :3], axis=0)
    if spacing.all() and is_sheared(direction := (affine[:, :3] / spacing).ravel().tolist()):
        image.SetDirection(direction)
        image.SetSpacing(spacing.tolist())
        image.SetOrigin(affine[:, 3].tolist())


def compress(source: Path, destination: Path) -> None:
    """Write one ordinary gzip stream, its pieces deflated side by side."""
    checksum = 0
    with source.open("rb") as plain, destination.open("wb") as packed, ThreadPoolExecutor(THREADS) as pool:
        packed.write(GZIP_HEADER)
        for block in iter(partial(plain.read, CHUNK_BYTES * THREADS), b""):
            view = memoryview(block)
            pieces = pool.map(_deflate, [view[at : at + CHUNK_BYTES] for at in range(0, len(view), CHUNK_BYTES)])
            checksum = zlib.crc32(block, checksum)
            packed.writelines(pieces)
        packed.write(zlib.compressobj(wbits=-zlib.MAX_WBITS).flush())
        packed.write(struct.pack("<II", checksum, plain.tell() % 2**32))


def _deflate(piece: memoryview) -> bytes:
    # Scans repeat little but their background, so a search for anything except runs is wasted time.
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, memLevel=9, strategy=zlib.Z_RLE)
    return deflater.compress(piece) + deflater.flush(zlib.Z_SYNC_FLUSH)
