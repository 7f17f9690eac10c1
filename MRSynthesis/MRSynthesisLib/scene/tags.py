"""What marks a node as synthetic, and what ties it to the nodes that belong with it. All of it is saved in scenes."""

import slicer

from mrsynth.volumes.provenance import UNKNOWN, Provenance

PREFIX = "SYNTHETIC"
PROVENANCE = "MRSynthesis.Provenance"  # JSON: model, identity, contrast, kind, warnings
KIND = "MRSynthesis.Kind"  # the kind alone, for node selectors to filter by
SOURCE_CONTRAST = "MRSynthesis.SourceContrast"

SOURCE = "MRSynthesis.Source"
OWNER = "MRSynthesis.Owner"  # from each node below to the synthetic image that it was made for
EXPECTED_ERROR = "MRSynthesis.ExpectedError"
ACQUIRED = "MRSynthesis.Acquired"  # on the synthetic volume's grid and scale
DIFFERENCE = "MRSynthesis.Difference"
ABSOLUTE_DIFFERENCE = "MRSynthesis.AbsoluteDifference"
METRICS = "MRSynthesis.Metrics"
SLICE_ERRORS = "MRSynthesis.SliceErrors"
PLOT_SERIES = "MRSynthesis.PlotSeries"
PLOT = "MRSynthesis.Plot"
CYCLE = "MRSynthesis.Cycle"  # the source as rebuilt from the synthetic image, with a comparison of its own
COMPARISON_ROLES = (ACQUIRED, DIFFERENCE, ABSOLUTE_DIFFERENCE, METRICS, PLOT, PLOT_SERIES, SLICE_ERRORS)
ALL_ROLES = (EXPECTED_ERROR, CYCLE, *COMPARISON_ROLES)

# What the last comparison was given. A reader study takes its cases from these.
COMPARED_WITH = "MRSynthesis.ComparedWith"
GIVEN_TRANSFORM = "MRSynthesis.GivenTransform"
ALIGNMENT = "MRSynthesis.Alignment"


def provenance(node: slicer.vtkMRMLNode | None) -> Provenance | None:
    """The mark of a synthetic volume. Of one that Slicer saved and loaded as a plain file, only the name is left."""
    if node is None:
        return None
    if text := node.GetAttribute(PROVENANCE):
        return Provenance.from_json(text)
    return UNKNOWN if PREFIX in (node.GetName() or "") else None


def mark(node: slicer.vtkMRMLVolumeNode, made: Provenance) -> None:
    node.SetAttribute(PROVENANCE, made.to_json())
    node.SetAttribute(KIND, made.kind)


def describe_series(node: slicer.vtkMRMLVolumeNode, made: Provenance) -> None:
    """Slicer's own DICOM export takes these from the hierarchy item; without them it calls the series a CT."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    hierarchy.SetItemAttribute(item, "DICOM.Modality", "OT" if made.contrast == "ct" else "MR")
    hierarchy.SetItemAttribute(item, "DICOM.SeriesDescription", f"{title(made)} ({made.model})"[:64])


def title(made: Provenance) -> str:
    return " ".join([PREFIX, made.contrast.upper(), *([] if made.kind == "image" else [made.kind])])
