"""A user's segments or label map, as masks."""

from collections.abc import Iterator

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _
from vtk.util.numpy_support import vtk_to_numpy

from mrsynth.core.errors import MRSynthError
from mrsynth.core.structures import LABEL_NAMES
from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.placement import Placement, matrix_of, to_world


def masks(regions: slicer.vtkMRMLNode, then: slicer.vtkMRMLTransformNode | None) -> Iterator[tuple[str, Placement]]:
    """No name starts with the user's own text, which a spreadsheet could take for a formula."""
    if not regions.IsA("vtkMRMLSegmentationNode"):
        yield _("mask {name}").format(name=regions.GetName()), Placement.of(regions, then)
        return
    segmentation = regions.GetSegmentation()
    if not regions.CreateBinaryLabelmapRepresentation():
        raise MRSynthError(_("The segmentation cannot be turned into a label map."))
    for index in range(segmentation.GetNumberOfSegments()):
        image, matrix = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
        regions.GetBinaryLabelmapRepresentation(segmentation.GetNthSegmentID(index), image)
        image.GetImageToWorldMatrix(matrix)
        first = np.eye(4)
        first[:3, 3] = image.GetExtent()[::2]  # a segment is stored cropped
        voxels = np.zeros((1, 1, 1), np.uint8)
        if not image.IsEmpty():
            voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
        name = segmentation.GetNthSegment(index).GetName()
        if not regions.GetAttribute(tags.KIND) or name not in LABEL_NAMES.values():
            name = _("segment {number}: {name}").format(number=index + 1, name=name)
        yield name, Placement(voxels, slicer.util.arrayFromVTKMatrix(matrix) @ first, to_world(regions, then))


def drawn_on(regions: slicer.vtkMRMLNode, volume: slicer.vtkMRMLVolumeNode) -> bool:
    if regions.IsA("vtkMRMLSegmentationNode"):
        return regions.GetNodeReference(regions.GetReferenceImageGeometryReferenceRole()) is volume
    same_parent = regions.GetParentTransformNode() is volume.GetParentTransformNode()
    return same_parent and np.allclose(matrix_of(regions), matrix_of(volume), atol=1e-3)
