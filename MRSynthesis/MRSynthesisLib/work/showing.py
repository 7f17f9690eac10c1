"""Which volumes go into which views."""

from collections.abc import Sequence
from typing import TypeAlias

import slicer
from slicer.i18n import tr as _

from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from MRSynthesisLib.scene import display, layouts, results, tags, views
from MRSynthesisLib.scene.placement import has_image
from MRSynthesisLib.scene.settings import Settings
from MRSynthesisLib.steps import Steps
from MRSynthesisLib.work.comparison import add_absolute_difference

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode

PLANE = "Plane"  # the key in the settings
OVERLAY_OPACITY = 0.6
SOURCE_VIEW, SYNTHETIC_VIEW, ACQUIRED_VIEW, DIFFERENCE_VIEW = range(4)


def show_results(shown: Sequence[VolumeNode], settings: Settings) -> Steps[None]:
    """Up to three results of one source, beside it. If that is in view with an expected error, so are they."""
    source, shown = source_of(shown[0]), shown[: len(layouts.VIEWS) - 1]
    with_errors = views.shows(SOURCE_VIEW, source) and any(map(shows_expected_error, results_in_view().values()))
    yield from views.show(layouts.BY_VIEW_COUNT[1 + len(shown)], [source, *shown], _along(shown[0]), plane(settings))
    _overlay_errors(with_errors)


def show_all_contrasts(result: VolumeNode, settings: Settings) -> Steps[None]:
    yield from show_results(list(results.contrasts_beside(result).values()), settings)


def show_expected_error(result: VolumeNode, visible: bool, settings: Settings) -> Steps[None]:
    if visible and not result.GetNodeReference(tags.EXPECTED_ERROR):
        raise MRSynthError(_("This result has no expected error."))
    if visible and result not in results_in_view().values():
        yield from show_results([result], settings)
    _overlay_errors(visible)


def results_in_view() -> dict[int, VolumeNode]:
    """By the index of their view."""
    volumes = {index: views.background(index) for index in range(len(layouts.VIEWS)) if layouts.is_ours()}
    return {index: volume for index, volume in volumes.items() if volume and volume.GetAttribute(tags.KIND) == "image"}


def shows_expected_error(result: VolumeNode) -> bool:
    error = result.GetNodeReference(tags.EXPECTED_ERROR)
    return bool(error) and error in [views.foreground(index) for index in results_in_view()]


def _overlay_errors(visible: bool) -> None:
    for index, result in results_in_view().items():
        if error := result.GetNodeReference(tags.EXPECTED_ERROR):
            views.overlay(index, error if visible else None, OVERLAY_OPACITY)


def show_comparison(result: VolumeNode, absolute: bool, settings: Settings) -> Steps[None]:
    if not is_compared(result):
        raise MRSynthError(_("This result has not been compared yet."))
    acquired, difference = (result.GetNodeReference(role) for role in (tags.ACQUIRED, tags.DIFFERENCE))
    if absolute:
        difference = result.GetNodeReference(tags.ABSOLUTE_DIFFERENCE) or (yield from add_absolute_difference(result))
    volumes = [source_of(result), result, acquired, difference]
    if layouts.current() == layouts.COMPARISON and all(map(views.shows, range(DIFFERENCE_VIEW), volumes)):
        views.fill(DIFFERENCE_VIEW, difference)  # the user's overlays stay
    else:
        yield from views.show(layouts.COMPARISON, volumes, _along(result), plane(settings))
    views.show_figures(result.GetNodeReference(tags.METRICS), result.GetNodeReference(tags.PLOT))


def is_compared(result: VolumeNode | None) -> bool:
    return result is not None and all(map(result.GetNodeReference, (tags.ACQUIRED, tags.DIFFERENCE)))


def show_registration(fixed: VolumeNode, registered: VolumeNode, settings: Settings) -> Steps[None]:
    yield from views.show(layouts.PAIR, [fixed, registered], fixed, plane(settings))
    views.overlay(SOURCE_VIEW, registered, 0.5)


def show_plane(name: str, settings: Settings) -> None:
    if name.capitalize() not in views.PLANES:
        raise MRSynthError(_("The plane must be axial, coronal or sagittal."))
    settings.set(PLANE, name.capitalize())
    along = next(filter(has_image, map(views.background, (SOURCE_VIEW, SYNTHETIC_VIEW))), None)
    if layouts.is_ours() and along and not along.GetHideFromEditors():  # a reader study's trial is one slice
        views.aim(along, plane(settings))


def _along(result: VolumeNode) -> VolumeNode:
    """The views open on a slice that was really scanned. A resampled result has others between them."""
    return results.overlying_source(result) or result


def plane(settings: Settings) -> str:
    return settings.get(PLANE) or views.AXIAL


def source_of(result: VolumeNode) -> VolumeNode | None:
    """The source, ready to be shown: a CT gets the brain window when it comes into view."""
    source = result.GetNodeReference(tags.SOURCE)
    if source and Contrast(result.GetAttribute(tags.SOURCE_CONTRAST) or "").is_ct:
        seen = views.shows(SOURCE_VIEW, source) and source.GetDisplayNode()
        if not seen or source.GetDisplayNode().GetAutoWindowLevel():
            display.set_window(source, *display.BRAIN_WINDOW_HU)
    return source
