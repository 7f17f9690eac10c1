"""What marks a node as synthetic, and what ties it to the nodes that belong with it. All of it is saved in scenes."""

import slicer
import vtk

from mrsynth.core.contrasts import Contrast
from mrsynth.core.notices import Notice
from mrsynth.volumes.provenance import UNKNOWN, Provenance

PREFIX = "SYNTHETIC"
PROVENANCE = "MRSynthesis.Provenance"  # JSON: model, identity, contrast, kind, warnings
KIND = "MRSynthesis.Kind"  # the kind alone, for node selectors to filter by
SOURCE_CONTRAST = "MRSynthesis.SourceContrast"
# JSON: the corners of the source in the result's I, J and K, for a result that does not have its source's grid.
SOURCE_CORNERS = "MRSynthesis.SourceCorners"
SPACING = "MRSynthesis.Spacing"  # in mm, of a result that lies on cubes
DERIVED = "MRSynthesis.Derived"  # on what was made for a result, which stays so when that is deleted
DIGEST = "MRSynthesis.Digest"  # of an anatomy's mark and grid
MODEL = "MRSynthesis.Model"  # a tag on each of its segments

SOURCE = "MRSynthesis.Source"
ANATOMY = (
    "MRSynthesis.Anatomy"  # from a result to a segmentation, which other results may share and which outlives them
)
VOLUMES = "MRSynthesis.Volumes"  # from that to its table
OWNER = "MRSynthesis.Owner"  # from each node below to the synthetic image that it was made for
EXPECTED_ERROR = "MRSynthesis.ExpectedError"
ACQUIRED = "MRSynthesis.Acquired"  # on the synthetic volume's grid and scale
DIFFERENCE = "MRSynthesis.Difference"
ABSOLUTE_DIFFERENCE = "MRSynthesis.AbsoluteDifference"
METRICS = "MRSynthesis.Metrics"
MAIN_METRICS = "MRSynthesis.MainMetrics"  # scenes of release 0.3.0 and earlier have none
SLICE_ERRORS = "MRSynthesis.SliceErrors"
PLOT_SERIES = "MRSynthesis.PlotSeries"
PLOT = "MRSynthesis.Plot"
CYCLE = "MRSynthesis.Cycle"  # the source as rebuilt from the synthetic image, with a comparison of its own
COMPARISON_ROLES = (ACQUIRED, DIFFERENCE, ABSOLUTE_DIFFERENCE, METRICS, MAIN_METRICS, PLOT, PLOT_SERIES, SLICE_ERRORS)
ALL_ROLES = (EXPECTED_ERROR, CYCLE, *COMPARISON_ROLES)

# What the last comparison was given. A reader study takes its cases from these.
COMPARED_WITH = "MRSynthesis.ComparedWith"
GIVEN_TRANSFORM = "MRSynthesis.GivenTransform"
ALIGNMENT = "MRSynthesis.Alignment"
UNIT = "MRSynthesis.Unit"  # of a difference map


def provenance(node: slicer.vtkMRMLNode | None) -> Provenance | None:
    """The mark of a synthetic volume. Of a DICOM series that Slicer has loaded, only the name is left."""
    if node is None:
        return None
    if text := node.GetAttribute(PROVENANCE):
        return Provenance.from_json(text)
    return UNKNOWN if PREFIX in (node.GetName() or "") else None


def warnings(node: slicer.vtkMRMLNode | None) -> tuple[Notice, ...]:
    return (provenance(node) or UNKNOWN).warnings


def mark(node: slicer.vtkMRMLNode, made: Provenance) -> None:
    node.SetAttribute(PROVENANCE, made.to_json())
    node.SetAttribute(KIND, made.kind)


def describe_series(node: slicer.vtkMRMLVolumeNode, made: Provenance) -> None:
    """For Slicer's exporter of plain volumes, should the user pick it: without these it calls the series a CT."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    modality = "OT" if made.is_windowed_ct else Contrast(made.contrast).modality.name
    hierarchy.SetItemAttribute(item, "DICOM.Modality", modality)
    hierarchy.SetItemAttribute(item, "DICOM.SeriesDescription", f"{title(made)} ({made.model})"[:64])


def title(made: Provenance) -> str:
    return " ".join([PREFIX, made.label, *([] if made.kind == "image" else [made.kind])])


def is_map(node: slicer.vtkMRMLNode) -> bool:
    """Whether a volume is an expected error or a difference, and so no image of a head."""
    return node.GetAttribute(KIND) not in (None, "image")


def is_derived(node: slicer.vtkMRMLNode) -> bool:
    """Whether it was made for a result. Scenes of release 0.3.0 and earlier have only the reference."""
    return bool(node.GetAttribute(DERIVED) or node.GetNodeReference(OWNER))


def is_own_volume(node: vtk.vtkObject | None) -> bool:
    """Whether the module has marked this node as a synthetic volume. A name that says so is not enough."""
    return node is not None and node.GetClassName() == "vtkMRMLScalarVolumeNode" and bool(node.GetAttribute(PROVENANCE))
