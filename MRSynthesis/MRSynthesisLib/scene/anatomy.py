"""A model's labels as a segmentation, with its table of volumes, and the views that it is drawn in."""

import hashlib
from dataclasses import dataclass

import slicer
from slicer.i18n import tr as _

from mrsynth.core.notices import Notice
from mrsynth.core.structures import STRUCTURES
from mrsynth.volumes.provenance import Provenance
from MRSynthesisLib.scene import layouts, nodes, tables, tags, terms
from MRSynthesisLib.scene.placement import matrix_of
from MRSynthesisLib.scene.transfer import Received

LABELS = slicer.vtkSegmentationConverter.GetSegmentationBinaryLabelmapRepresentationName()
FILL_OPACITY, OUTLINE_OPACITY = 0.3, 0.6  # the image stays legible beneath
VIEW_3D = "vtkMRMLViewNode1"  # it stays in the list of views, since an empty one means all
PARTIAL = "partial-brain"  # the code of a warning


@dataclass(frozen=True)
class Anatomy:
    """A model's labels of one head.

    Attributes:
        segmentation: A segment for each structure that was found, with FreeSurfer's number as its label value.
        table: The volumes, rounded for reading; None if the user has deleted it.
        volumes: In ml, by name, as `mrsynth segment` counts them. Editing a segment does not change them.
        warnings: What the user should know, such as that the volumes are partial.
    """

    segmentation: slicer.vtkMRMLSegmentationNode
    table: slicer.vtkMRMLTableNode | None
    volumes: dict[str, float]
    warnings: tuple[Notice, ...]

    @classmethod
    def of(cls, result: slicer.vtkMRMLNode) -> "Anatomy | None":
        if not (node := of(result)) or not (made := tags.provenance(node)):
            return None
        return cls(node, node.GetNodeReference(tags.VOLUMES), dict(made.volumes), made.warnings)


def all_anatomies() -> list[slicer.vtkMRMLSegmentationNode]:
    """Those that the module has made, oldest first."""
    return [node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if node.GetAttribute(tags.KIND)]


def of(result: slicer.vtkMRMLNode | None) -> slicer.vtkMRMLSegmentationNode | None:
    return result and result.GetNodeReference(tags.ANATOMY)


def add(labels: Received, source: slicer.vtkMRMLVolumeNode, same_grid: bool) -> slicer.vtkMRMLSegmentationNode:
    """If the source has these very labels already, they stay, with any edits. `same_grid` is as for a volume."""
    made, matrix = labels.provenance, matrix_of(source) if same_grid else labels.ijk_to_ras
    assert made is not None
    digest = hashlib.sha256(made.to_json().encode() + matrix.tobytes()).hexdigest()
    for node in _of_source(source):
        if node.GetAttribute(tags.DIGEST) == digest:
            set_visible(node, True)
            return node
    image = slicer.vtkOrientedImageData()
    image.ShallowCopy(labels.image)
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(matrix))
    node = slicer.vtkMRMLSegmentationNode()
    _add_segments(node.GetSegmentation(), image, made)
    tags.mark(node, made)
    node.SetAttribute(tags.DIGEST, digest)
    nodes.add_beside(node, _("anatomy from {source}").format(source=source.GetName()), source)
    node.SetNodeReferenceID(tags.SOURCE, source.GetID())
    node.SetAndObserveTransformNodeID(source.GetTransformNodeID() if same_grid else None)
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetOpacity2DFill(FILL_OPACITY)
    display.SetOpacity2DOutline(OUTLINE_OPACITY)
    display.AddViewNodeID(VIEW_3D)
    name = _("volumes from {source}").format(source=source.GetName())
    nodes.attach(node, tags.VOLUMES, nodes.add_beside(_volume_table(made), name, source))
    return node


def set_visible(node: slicer.vtkMRMLSegmentationNode | None, visible: bool) -> None:
    if node and (display := node.GetDisplayNode()):
        display.SetVisibility(visible)


def place_in_views() -> None:
    for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        place_in_view(layers)


def place_in_view(layers: slicer.vtkMRMLSliceCompositeNode) -> None:
    """Draw an anatomy over its own results, and in the user's views over its source. Never over another head."""
    scene, name = slicer.mrmlScene, layers.GetSingletonTag()
    view = scene.GetSingletonNode(name, "vtkMRMLSliceNode")
    volume = scene.GetNodeByID(layers.GetBackgroundVolumeID() or "")
    wanted = [of(volume)] + ([] if name in layouts.VIEWS or not volume else _of_source(volume)[-1:])
    for node in all_anatomies():
        if view and (display := node.GetDisplayNode()):
            (display.AddViewNodeID if node in wanted else display.RemoveViewNodeID)(view.GetID())


def _of_source(source: slicer.vtkMRMLVolumeNode) -> list[slicer.vtkMRMLSegmentationNode]:
    return [node for node in all_anatomies() if node.GetNodeReference(tags.SOURCE) is source]


def _add_segments(segmentation: slicer.vtkSegmentation, image: slicer.vtkOrientedImageData, made: Provenance) -> None:
    """One for each label that has a volume. They share the `image`, and keep FreeSurfer's numbers in it."""
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(image)
    segmentation.SetConversionParameter(
        slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName(), geometry
    )
    ml = dict(made.volumes)
    for structure in STRUCTURES[1:]:
        for number, name in structure.labels.items():
            if ml.get(name):
                segment = slicer.vtkSegment()
                segment.SetName(name)
                segment.SetColor(terms.colour(structure))
                segment.SetTerminology(terms.entry(structure, number))
                # A saved segmentation keeps its segments' tags, and so the mark.
                segment.SetTag(tags.MODEL, f"{made.model} {made.identity}")
                segment.SetLabelValue(number)
                segment.AddRepresentation(LABELS, image)
                segmentation.AddSegment(segment, name.replace(" ", "_"))


def _volume_table(made: Provenance) -> slicer.vtkMRMLTableNode:
    """Its first heading says what the figures are, since a saved table keeps nothing but its cells."""
    is_partial = any(warning.code == PARTIAL for warning in made.warnings)
    heading = _("Model's estimate, PARTIAL") if is_partial else _("Model's estimate")
    table = tables.new_table([heading, _("ml")], [(name, f"{ml:.1f}") for name, ml in made.volumes])
    tags.mark(table, made)
    return table
