"""Voxels to and from the worker's files, a few megabytes between turns of the event loop."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import get_vtk_array_type, vtk_to_numpy

from mrsynth.volumes.provenance import Provenance
from mrsynth.worker.messages import Volume
from MRSynthesisLib.scene import origins, tags
from MRSynthesisLib.scene.placement import RAS_TO_LPS, Placement, apply, lattice
from MRSynthesisLib.steps import Steps

SLAB_BYTES = 8 * 2**20
LOOKUP_MM = 4.0  # a non-linear transform is sampled this finely within each slice


@dataclass(frozen=True)
class Received:
    image: vtk.vtkImageData
    ijk_to_ras: np.ndarray
    provenance: Provenance | None

    @property
    def voxels(self) -> np.ndarray:
        """K, J, I."""
        return _voxels_of(self.image)


def send_node(
    node: slicer.vtkMRMLVolumeNode, folder: Path, placement: Placement | None = None, own_slices: bool = False
) -> Steps[Volume]:
    """Like `send`, with what is known of the volume's being synthetic."""
    volume = yield from send(placement or Placement.of(node), folder, own_slices)
    mark = tags.provenance(node)
    return replace(volume, mark=mark.to_json() if mark else "", loaded_from=next(origins.files(node), ""))


def send(placement: Placement, folder: Path, own_slices: bool = False, is_mask: bool = False) -> Steps[Volume]:
    """Write a volume, in world coordinates.

    A tilted or uneven DICOM series reaches the task on the grid on which the command line reads it. A volume under
    any other non-linear transform is resampled too, unless `own_slices` asks for its voxels as they are, on the
    nearest regular grid. A mask keeps its values.
    """
    voxels, path = placement.voxels, folder / f"{uuid4()}.raw"
    with path.open("wb") as file:
        for slab in slabs(voxels):
            file.write(np.ascontiguousarray(voxels[slab]).data)
            yield None
    matrix, exact = placement.nearest_affine()
    volume = Volume(str(path), voxels.dtype.str, voxels.shape, (RAS_TO_LPS @ matrix).tolist(), is_mask=is_mask)
    if not is_mask and (stack := placement.parallel_slices()):
        first_pixels, steps = (apply(RAS_TO_LPS, rows).tolist() for rows in stack)
        return replace(volume, slice_origins=first_pixels, pixel_steps=steps)
    if exact or own_slices:
        return volume
    matrix, slices = placement.regular_grid(matrix)
    stride = max(1, int(LOOKUP_MM / np.linalg.norm(matrix[:3, :2], axis=0).max()))
    rows, columns = (np.arange(0, length + stride - 1, stride) for length in voxels.shape[1:])
    lookup = np.empty((slices, len(rows), len(columns), 3))
    for index, plane in enumerate(lookup):
        plane[:] = placement.stored_index(apply(matrix, lattice(columns, rows, [index]))).reshape(plane.shape)
        yield None
    np.save(lookup_path := path.with_suffix(".npy"), lookup)
    return replace(volume, ijk_to_lps=(RAS_TO_LPS @ matrix).tolist(), lookup=str(lookup_path), lookup_stride=stride)


def receive(volume: Volume) -> Steps[Received]:
    image, voxels = new_image(volume.shape, np.dtype(volume.dtype))
    with Path(volume.path).open("r+b") as file:
        # From the end, shortening the file on the way: deleting a large file at once would stall the window.
        for slab in reversed(list(slabs(voxels))):
            file.seek(start := slab.start * voxels[0].nbytes)
            file.readinto(voxels[slab].data)
            file.truncate(start)
            yield None
    provenance = Provenance.from_json(volume.mark) if volume.mark else None
    return Received(image, RAS_TO_LPS @ volume.ijk_to_lps, provenance)


def receive_all(volumes: Iterable[Volume | None]) -> Steps[list[Received]]:
    """Those that are not None."""
    received = []
    for volume in filter(None, volumes):
        received.append((yield from receive(volume)))
    return received


def new_image(shape: tuple[int, ...], dtype: np.dtype) -> tuple[vtk.vtkImageData, np.ndarray]:
    """An unfilled image, and its voxels as K, J, I."""
    image = vtk.vtkImageData()
    image.SetDimensions(shape[::-1])
    image.AllocateScalars(get_vtk_array_type(dtype), 1)
    return image, _voxels_of(image)


def _voxels_of(image: vtk.vtkImageData) -> np.ndarray:
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])


def slabs(voxels: np.ndarray) -> Iterator[slice]:
    count = max(1, SLAB_BYTES // voxels[0].nbytes)
    return (slice(start, start + count) for start in range(0, len(voxels), count))
