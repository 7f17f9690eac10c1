"""Which volumes go into which views."""

import slicer
from slicer.i18n import tr as _

from mrsynth.errors import MRSynthError
from MRSynthesisLib.scene import display, tags, views
from MRSynthesisLib.scene.settings import Settings
from MRSynthesisLib.steps import Steps
from MRSynthesisLib.work.comparison import add_absolute_difference

PREVIOUS_LAYOUT = "PreviousLayout"
OVERLAY_OPACITY = 0.6
SOURCE_VIEW, SYNTHETIC_VIEW, ACQUIRED_VIEW, DIFFERENCE_VIEW = range(4)


def show_result(result: slicer.vtkMRMLScalarVolumeNode, settings: Settings) -> Steps[None]:
    yield from open_layout(views.PAIR, [source_of(result), result], result, settings)


def show_expected_error(result: slicer.vtkMRMLScalarVolumeNode, visible: bool, settings: Settings) -> Steps[None]:
    error = result.GetNodeReference(tags.EXPECTED_ERROR)
    if visible and not error:
        raise MRSynthError(_("This result has no expected error."))
    if visible and not views.shows(SYNTHETIC_VIEW, result):
        yield from show_result(result, settings)
    views.overlay(SYNTHETIC_VIEW, error if visible else None, OVERLAY_OPACITY)


def show_comparison(result: slicer.vtkMRMLScalarVolumeNode, absolute: bool, settings: Settings) -> Steps[None]:
    acquired, difference = (result.GetNodeReference(role) for role in (tags.ACQUIRED, tags.DIFFERENCE))
    if not (acquired and difference):
        raise MRSynthError(_("This result has not been compared yet."))
    if absolute:
        difference = result.GetNodeReference(tags.ABSOLUTE_DIFFERENCE) or (yield from add_absolute_difference(result))
    if views.current_layout() == views.COMPARISON and views.shows(ACQUIRED_VIEW, acquired):
        views.fill(DIFFERENCE_VIEW, difference)  # the user's slice and zoom stay
        return
    yield from open_layout(views.COMPARISON, [source_of(result), result, acquired, difference], result, settings)
    views.show_figures(result.GetNodeReference(tags.METRICS), result.GetNodeReference(tags.PLOT))
    display.share_window(result, acquired)


def source_of(result: slicer.vtkMRMLScalarVolumeNode) -> slicer.vtkMRMLScalarVolumeNode | None:
    """The source, ready to be shown: a CT gets the brain window."""
    source = result.GetNodeReference(tags.SOURCE)
    if source and result.GetAttribute(tags.SOURCE_CONTRAST) == "ct":
        display.show_as_image(source, "ct")
    return source


def open_layout(
    layout: int, volumes: list[slicer.vtkMRMLVolumeNode | None], along: slicer.vtkMRMLVolumeNode, settings: Settings
) -> Steps[None]:
    if (current := views.current_layout()) is not None and current not in views.LAYOUTS:
        settings.set(PREVIOUS_LAYOUT, str(current))
    yield from views.show(layout, volumes, along)


def restore_layout(settings: Settings) -> None:
    if views.current_layout() in views.LAYOUTS:
        previous = settings.get(PREVIOUS_LAYOUT) or slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView
        slicer.app.layoutManager().setLayout(int(previous))
