"""What the module's views show, and where they look."""

from collections.abc import Sequence

import numpy as np
import slicer

from MRSynthesisLib.scene import display, layouts
from MRSynthesisLib.scene.head import Head
from MRSynthesisLib.scene.layouts import PLOT_VIEW, TABLE_VIEW, VIEWS
from MRSynthesisLib.scene.placement import Placement, has_image, matrix_of
from MRSynthesisLib.steps import Steps

VIEW_GROUP = 71  # only views of one group follow each other
MARGIN = 1.1  # the view's size over the head's
STEP_ATTRIBUTE = "MRSynthesis.SliceStep"  # on a view whose step the module has set
AXIAL, CORONAL, SAGITTAL = PLANES = ("Axial", "Coronal", "Sagittal")  # the names of Slicer's presets


def show(
    layout: int,
    volumes: Sequence[slicer.vtkMRMLVolumeNode | None],
    along: slicer.vtkMRMLVolumeNode,
    plane: str = AXIAL,
    head: slicer.vtkMRMLVolumeNode | None = None,
) -> Steps[None]:
    """Show one volume a view, linked. While the first view keeps its volume, the user keeps their slice.

    Args:
        layout: One of `layouts`.
        volumes: For the views in turn. The module's other views, its table and its plot are emptied.
        along: The volume whose own slices are shown.
        plane: One of `PLANES`.
        head: The volume whose head fills the views. Without one, all of `along` does.
    """
    if layouts.current() is None:
        return
    yield None  # new views take a turn of the event loop to themselves
    stays, resized = shows(0, volumes[0]), layouts.current() != layout
    place = slicer.util.arrayFromVTKMatrix(slice_node(0).GetSliceToRAS()) if stays else None
    show_figures(None, None)
    for index in range(len(VIEWS)):  # first, so that nothing of another case is seen beside this one
        if index >= len(volumes) or not shows(index, volumes[index]):
            fill(index, None)
    layouts.switch_to(layout)
    yield None  # the views get their size
    if has_image(along) and (resized or not stays):
        aim(along, plane, head, place)
    for index, volume in enumerate(volumes):
        fill(index, volume if volume and volume.GetScene() else None)
        yield None


def show_alone(volume: slicer.vtkMRMLVolumeNode, plane: str) -> None:
    """In the first view, with the others empty. The layout stays."""
    show_figures(None, None)
    for index in range(len(VIEWS)):
        fill(index, None if index else volume)
    if has_image(volume):
        aim(volume, plane, volume)


def aim(
    along: slicer.vtkMRMLVolumeNode,
    plane: str,
    head: slicer.vtkMRMLVolumeNode | None,
    place: np.ndarray | None = None,
) -> None:
    """Turn all views to the slice through the head's middle, at one scale.

    Those in the `plane` take the slice-to-RAS matrix `place`, if there is one. The rest is as for `show`.
    """
    if not (opened := [view for view in map(slice_node, range(len(VIEWS))) if view]):
        return
    others = [other for other in PLANES if other != plane] if layouts.has_three_planes() else [plane, plane]
    planes, found = [plane, plane, *others], Head.of(head) if has_image(head) else None
    slices = {name: _middle_slice(opened[0], name, Placement.of(along), found) for name in set(planes)}
    # Slicer keeps a view's height in mm when it resizes it, so all get the same.
    shapes = [np.divide(*view.GetDimensions()[:2]) for view in opened]
    height = max(max(size[1], size[0] / min(shapes[:2])) for _matrix, size in slices.values())
    for view, name, shape in zip(opened, planes, shapes, strict=False):
        with slicer.util.NodeModify(view):
            view.SetOrientation(name)
            matrix = place if place is not None and name == plane else slices[name][0]
            slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), matrix)
            view.SetXYZOrigin(0, 0, 0)
            view.SetFieldOfView(height * shape, height, view.GetFieldOfView()[2])
            view.UpdateMatrices()


def _middle_slice(
    view: slicer.vtkMRMLSliceNode, plane: str, along: Placement, head: Head | None
) -> tuple[np.ndarray, np.ndarray]:
    """Its slice-to-RAS matrix, and the size in mm that a view needs for it."""
    ijk_to_world, last = along.nearest_affine()[0], np.array(along.voxels.shape[::-1]) - 1
    preset = slicer.util.arrayFromVTKMatrix(view.GetSliceOrientationPreset(plane))  # which side the user has where
    axes, matrix = _square_to_slices(preset, ijk_to_world[:3, :3]), np.eye(4)
    if head:
        middle, size = head.box(axes)
        size *= MARGIN
    else:
        corners = along.corners() @ axes
        middle, size = corners.mean(axis=0), np.maximum(np.ptp(corners, axis=0), 1)
    nearest = np.rint(np.linalg.solve(ijk_to_world, [*axes @ middle, 1])[:3]).clip(0, last)
    middle[2] = along.world(nearest[None])[0] @ axes[:, 2]  # a slice that was scanned
    matrix[:3] = np.column_stack([axes, axes @ middle])
    return matrix, size


def keep_scrolling(index: int) -> None:
    """Set the step of a view that shows a tilted series. Slicer finds it to be zero, and its wheel and slider die."""
    view, volume, step = slice_node(index), background(index), None
    if not view:
        return
    if volume and _is_sheared(steps := matrix_of(volume)[:3, :3]):
        normal = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 2]
        planes = np.linalg.inv(steps)  # each row is square to one set of planes, and as long as they are close
        closeness = np.linalg.norm(planes, axis=1)
        step = str(1 / closeness[(np.abs(planes @ normal) / closeness).argmax()])
    if step != view.GetAttribute(STEP_ATTRIBUTE):  # so a step that the user has set since then stays
        with slicer.util.NodeModify(view):
            view.SetAttribute(STEP_ATTRIBUTE, step)
            if step:
                view.SetPrescribedSliceSpacing([float(step)] * 3)
                view.SetSliceSpacingModeToPrescribed()
            else:
                view.SetSliceSpacingModeToAutomatic()


def _is_sheared(steps: np.ndarray) -> bool:
    directions = steps / np.linalg.norm(steps, axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)


def _square_to_slices(preset: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Turn a view's axes to the nearest of a volume's three sets of slices. Both have their axes as columns.

    Slicer's RotateToVolumePlane refuses a volume under an acquisition transform.
    """
    normals = np.linalg.inv(steps)  # of the planes of constant I, J and K
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    normal = normals[np.abs(normals @ preset[:, 2]).argmax()]
    # The preset's axes, made square to the normal in turn.
    axes, lengths = np.linalg.qr(np.column_stack([normal * np.sign(normal @ preset[:, 2]), preset[:, :2]]))
    return (axes * np.sign(np.diag(lengths)))[:, [1, 2, 0]]


def show_figures(table: slicer.vtkMRMLTableNode | None, chart: slicer.vtkMRMLPlotChartNode | None) -> None:
    if view := slicer.mrmlScene.GetSingletonNode(TABLE_VIEW, "vtkMRMLTableViewNode"):
        view.SetTableNodeID(table and table.GetID())
    if view := slicer.mrmlScene.GetSingletonNode(PLOT_VIEW, "vtkMRMLPlotViewNode"):
        view.SetPlotChartNodeID(chart and chart.GetID())


def slice_node(index: int) -> slicer.vtkMRMLSliceNode:
    """Where a view looks; None if it has never been opened."""
    return slicer.mrmlScene.GetSingletonNode(VIEWS[index], "vtkMRMLSliceNode")


def layers(index: int) -> slicer.vtkMRMLSliceCompositeNode:
    """What a view shows; None if it has never been opened."""
    return slicer.mrmlScene.GetSingletonNode(VIEWS[index], "vtkMRMLSliceCompositeNode")


def background(index: int) -> slicer.vtkMRMLVolumeNode | None:
    composite = layers(index)
    return composite and slicer.mrmlScene.GetNodeByID(composite.GetBackgroundVolumeID() or "")


def foreground(index: int) -> slicer.vtkMRMLVolumeNode | None:
    """The volume that is laid over a view's own, unless it is fully transparent."""
    composite = layers(index)
    seen = composite and composite.GetForegroundOpacity() and composite.GetForegroundVolumeID()
    return slicer.mrmlScene.GetNodeByID(seen or "")


def shows(index: int, volume: slicer.vtkMRMLVolumeNode | None) -> bool:
    return bool(volume) and layouts.is_ours() and background(index) is volume


def overlay(index: int, volume: slicer.vtkMRMLVolumeNode | None, opacity: float) -> None:
    """Lay a volume over a view's own, with an opacity from 0 to 1."""
    if composite := layers(index):
        if volume:
            display.fit_legend(volume, slice_node(index))
        with slicer.util.NodeModify(composite):
            composite.SetForegroundVolumeID(volume and volume.GetID())
            composite.SetForegroundOpacity(opacity)
        announce(composite)


def fill(index: int, volume: slicer.vtkMRMLVolumeNode | None) -> None:
    """Show this volume alone."""
    if composite := layers(index):
        slice_node(index).SetViewGroup(VIEW_GROUP)
        if volume:
            display.fit_legend(volume, slice_node(index))
        with slicer.util.NodeModify(composite):
            composite.SetBackgroundVolumeID(volume and volume.GetID())
            composite.SetForegroundVolumeID(None)
            composite.SetLabelVolumeID(None)
            composite.SetLinkedControl(True)
        announce(composite)


def announce(composite: slicer.vtkMRMLSliceCompositeNode) -> None:
    """Colour legends come and go only with a change that is flagged as one of layers."""
    composite.SetInteractionFlags(composite.BackgroundVolumeFlag | composite.ForegroundVolumeFlag)
    composite.Modified()
    composite.SetInteractionFlags(0)
