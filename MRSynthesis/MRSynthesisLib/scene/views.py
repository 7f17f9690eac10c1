"""The module's layouts. They have slice views of their own, so the user's views stay as they were."""

from collections.abc import Sequence

import numpy as np
import slicer
import vtk

from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.placement import Placement, has_image
from MRSynthesisLib.steps import Steps

VIEWS = ("MRSynthesis1", "MRSynthesis2", "MRSynthesis3", "MRSynthesis4")
VIEW_COLOURS = ("#9aa5b1", "#f0a04b", "#7fb7a4", "#b39ddb")
VIEW_GROUP = 71  # only views of one group follow each other
TABLE_VIEW, PLOT_VIEW = "MRSynthesisTable", "MRSynthesisPlot"
LABEL_LENGTH = 32

PAIR, TRIPLE, COMPARISON = range(7101, 7104)  # Slicer's own layouts lie below 100


def _slice(index: int) -> str:
    properties = {"orientation": "Axial", "viewlabel": index + 1, "viewcolor": VIEW_COLOURS[index]}
    items = [f'<property name="{name}" action="default">{value}</property>' for name, value in properties.items()]
    return f'<view class="vtkMRMLSliceNode" singletontag="{VIEWS[index]}">{"".join(items)}</view>'


def _box(direction: str, *items: str, sizes: Sequence[int] = ()) -> str:
    attributes = [f' splitSize="{size}"' for size in sizes] or [""] * len(items)
    inside = "".join(f"<item{attribute}>{item}</item>" for attribute, item in zip(attributes, items, strict=True))
    return f'<layout type="{direction}" split="{str(bool(sizes)).lower()}">{inside}</layout>'


def _figure(kind: str, tag: str, label: str) -> str:
    label = f'<property name="viewlabel" action="default">{label}</property>'
    return f'<view class="vtkMRML{kind}ViewNode" singletontag="{tag}">{label}</view>'


_SQUARE = _box("vertical", _box("horizontal", _slice(0), _slice(1)), _box("horizontal", _slice(2), _slice(3)))
_FIGURES = _box("vertical", _figure("Table", TABLE_VIEW, "T"), _figure("Plot", PLOT_VIEW, "P"))
LAYOUTS = {
    PAIR: _box("horizontal", _slice(0), _slice(1)),
    TRIPLE: _box("horizontal", _slice(0), _slice(1), _slice(2)),
    COMPARISON: _box("horizontal", _SQUARE, _FIGURES, sizes=(640, 360)),
}

_labelled: set[str] = set()


def register_layouts() -> None:
    if manager := slicer.app.layoutManager():
        node = manager.layoutLogic().GetLayoutNode()
        for layout, description in LAYOUTS.items():
            if not node.IsLayoutDescription(layout):
                node.AddLayoutDescription(layout, description)


def current_layout() -> int | None:
    """None without a main window."""
    manager = slicer.app.layoutManager()
    return manager.layout if manager else None


def show(
    layout: int, volumes: Sequence[slicer.vtkMRMLVolumeNode | None], along: slicer.vtkMRMLVolumeNode
) -> Steps[None]:
    """Show one volume a view, linked, on the slices of `along`."""
    if not (manager := slicer.app.layoutManager()):
        return
    yield None  # new views take a turn of the event loop to themselves
    register_layouts()
    manager.setLayout(layout)
    logics = [manager.sliceWidget(name).sliceLogic() for name in VIEWS[: len(volumes)]]
    for index, logic in enumerate(logics):
        logic.GetSliceNode().SetViewGroup(VIEW_GROUP)
        fill(index, volumes[index])
    yield None  # the views get their size
    if has_image(along):
        placement = Placement.of(along)
        for logic in logics:
            _aim(logic.GetSliceNode(), placement)


def _aim(view: slicer.vtkMRMLSliceNode, placement: Placement) -> None:
    """Fill the view with the middle one of the volume's most nearly axial slices.

    Slicer's RotateToVolumePlane refuses a volume under an acquisition transform.
    """
    steps = placement.nearest_affine()[0][:3, :3]
    normals = np.linalg.inv(steps)  # of the planes of constant I, J and K
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    with slicer.util.NodeModify(view):
        view.SetOrientationToAxial()  # the user's preset says which side is shown where
        plane = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
        normal = normals[np.abs(normals[:, 2]).argmax()]
        # The preset's axes, made square to the normal in turn.
        axes, lengths = np.linalg.qr(np.column_stack([normal * np.sign(normal @ plane[:3, 2]), plane[:3, :2]]))
        plane[:3, :3] = (axes * np.sign(np.diag(lengths)))[:, [1, 2, 0]]
        size = np.array(placement.voxels.shape[::-1])
        plane[:3, 3] = placement.world(np.array([size // 2]))[0]
        slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), plane)
        pixels = np.array(view.GetDimensions()[:2])
        mm = np.abs(steps.T @ plane[:3, :2] * size[:, None]).max(axis=0)
        view.SetXYZOrigin(0, 0, 0)
        view.SetFieldOfView(*(pixels * (mm / pixels).max()), np.abs(normal @ steps).max())
        view.UpdateMatrices()


def show_figures(table: slicer.vtkMRMLTableNode | None, chart: slicer.vtkMRMLPlotChartNode | None) -> None:
    if view := slicer.mrmlScene.GetSingletonNode(TABLE_VIEW, "vtkMRMLTableViewNode"):
        view.SetTableNodeID(table and table.GetID())
    if view := slicer.mrmlScene.GetSingletonNode(PLOT_VIEW, "vtkMRMLPlotViewNode"):
        view.SetPlotChartNodeID(chart and chart.GetID())


def layers(index: int) -> slicer.vtkMRMLSliceCompositeNode | None:
    """What a view shows; None if it has never been opened."""
    return slicer.mrmlScene.GetSingletonNode(VIEWS[index], "vtkMRMLSliceCompositeNode")


def shows(index: int, volume: slicer.vtkMRMLVolumeNode) -> bool:
    composite = layers(index)
    return bool(current_layout() in LAYOUTS and composite and composite.GetBackgroundVolumeID() == volume.GetID())


def overlay(index: int, volume: slicer.vtkMRMLVolumeNode | None, opacity: float) -> None:
    if composite := layers(index):
        composite.SetForegroundVolumeID(volume and volume.GetID())
        composite.SetForegroundOpacity(opacity)
        _announce(composite)


def fill(index: int, volume: slicer.vtkMRMLVolumeNode | None) -> None:
    if not (composite := layers(index)):
        return
    if composite.GetLayoutName() not in _labelled:
        _labelled.add(composite.GetLayoutName())
        composite.AddObserver(vtk.vtkCommand.ModifiedEvent, _relabel)
    with slicer.util.NodeModify(composite):
        composite.SetBackgroundVolumeID(volume and volume.GetID())
        composite.SetForegroundVolumeID(None)
        composite.SetLabelVolumeID(None)
        composite.SetLinkedControl(True)
        composite.SetHotLinkedControl(True)
    _announce(composite)


def _announce(composite: slicer.vtkMRMLSliceCompositeNode) -> None:
    """Colour legends come and go only with a change that is flagged as one of layers.

    The slice logic's own way to flag it would also copy the layers to every linked view.
    """
    composite.SetInteractionFlags(composite.BackgroundVolumeFlag | composite.ForegroundVolumeFlag)
    composite.Modified()
    composite.SetInteractionFlags(0)


def _relabel(composite: slicer.vtkMRMLSliceCompositeNode, _event: str) -> None:
    """A view's title bar names its volume, also after the user picks another: corner text can be switched off."""
    view = slicer.mrmlScene.GetSingletonNode(composite.GetLayoutName(), "vtkMRMLSliceNode")
    volume = slicer.mrmlScene.GetNodeByID(composite.GetBackgroundVolumeID() or "")
    over = composite.GetForegroundOpacity() and slicer.mrmlScene.GetNodeByID(composite.GetForegroundVolumeID() or "")
    if tags.provenance(over or None) and not tags.provenance(volume):
        volume = over
    label = (volume.GetName() or "") if volume else ""
    if tags.provenance(volume) and not label.startswith(tags.PREFIX):
        label = f"{tags.PREFIX} {label}"
    label = label.replace("<", "(").replace(">", ")")  # the title bar would read markup
    if view:
        view.SetLayoutLabel(label if len(label) <= LABEL_LENGTH else label[: LABEL_LENGTH - 1] + "…")
