"""Which volumes go into which views."""

from collections.abc import Sequence
from typing import TypeAlias

import slicer
from slicer.i18n import tr as _

from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from MRSynthesisLib.scene import anatomy, display, layouts, results, scans, tags, views
from MRSynthesisLib.scene.placement import has_image
from MRSynthesisLib.scene.settings import Settings
from MRSynthesisLib.steps import Steps
from MRSynthesisLib.work.comparison import add_absolute_difference

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode

PLANE, ALL_MEASURES = "Plane", "AllMeasures"  # keys in the settings
OVERLAY_OPACITY = 0.6
SOURCE_VIEW, SYNTHETIC_VIEW, ACQUIRED_VIEW, DIFFERENCE_VIEW = range(4)


def show_results(shown: Sequence[VolumeNode], settings: Settings, layout: int | None = None) -> Steps[None]:
    """Up to three results of one source, beside it. If that is in view with an expected error, so are they."""
    source, shown = source_of(shown[0]), shown[: len(layouts.VIEWS) - 1]
    with_errors = views.shows(SOURCE_VIEW, source) and any(map(shows_expected_error, results_in_view().values()))
    layout = layout or layouts.BY_VIEW_COUNT[1 + len(shown)]
    yield from views.show(layout, [source, *shown], _along(shown[0]), plane(settings), shown[0])
    _overlay_errors(with_errors)


def show_three_planes(result: VolumeNode, settings: Settings) -> Steps[None]:
    """Beside its source, and with the volumes of its anatomy if it has one."""
    table = (labels := anatomy.of(result)) and labels.GetNodeReference(tags.VOLUMES)
    yield from show_results([result] * 3, settings, layouts.ANATOMY if table else layouts.THREE_PLANES)
    views.show_figures(table, None)


def show_instead(scan: VolumeNode, settings: Settings) -> Steps[None]:
    """Put `scan` in the place of what is on show, at once. The steps that are returned close the spare views."""
    if layouts.is_ours():
        views.show_alone(scan, plane(settings))
    else:
        scans.show_in_users_views(scan)
    return _close_spare_views(scan, settings)


def _close_spare_views(scan: VolumeNode, settings: Settings) -> Steps[None]:
    if views.shows(SOURCE_VIEW, scan) and not results_in_view():
        yield from views.show(layouts.PAIR, [scan], scan, plane(settings), scan)


def show_all_contrasts(result: VolumeNode, settings: Settings) -> Steps[None]:
    yield from show_results(list(results.contrasts_beside(result).values()), settings)


def show_expected_error(result: VolumeNode, visible: bool, settings: Settings) -> Steps[None]:
    if visible and result not in results_in_view().values():
        yield from show_results([result], settings)
    if visible:  # labels would change the map's colours
        anatomy.set_visible(anatomy.of(result), False)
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
        anatomy.set_visible(anatomy.of(result), False)  # it would cover what is to be compared
        yield from views.show(layouts.COMPARISON, volumes, _along(result), plane(settings), result)
    main = settings.get(ALL_MEASURES) != str(True) and result.GetNodeReference(tags.MAIN_METRICS)
    views.show_figures(main or result.GetNodeReference(tags.METRICS), result.GetNodeReference(tags.PLOT))


def is_compared(result: VolumeNode | None) -> bool:
    return result is not None and all(map(result.GetNodeReference, (tags.ACQUIRED, tags.DIFFERENCE)))


def show_registration(fixed: VolumeNode, registered: VolumeNode, settings: Settings) -> Steps[None]:
    yield from views.show(layouts.PAIR, [fixed, registered], fixed, plane(settings), fixed)
    views.overlay(SOURCE_VIEW, registered, 0.5)


def show_plane(name: str, settings: Settings) -> None:
    if name.capitalize() not in views.PLANES:
        raise MRSynthError(_("The plane must be axial, coronal or sagittal."))
    settings.set(PLANE, name.capitalize())
    along = next(filter(has_image, map(views.background, (SOURCE_VIEW, SYNTHETIC_VIEW))), None)
    if layouts.is_ours() and along and not along.GetHideFromEditors():  # a reader study's trial is one slice
        views.aim(along, plane(settings), next(iter(results_in_view().values()), along))


def _along(result: VolumeNode) -> VolumeNode:
    """The views open on a slice that was really scanned. A resampled result has others between them."""
    return results.overlying_source(result) or result


def plane(settings: Settings) -> str:
    return settings.get(PLANE) or views.AXIAL


def source_of(result: VolumeNode) -> VolumeNode | None:
    """The source, ready to be shown: it gets a window that suits the brain.

    A CT gets it whenever it comes into view, and an MR only in place of Slicer's automatic one.
    """
    source = result.GetNodeReference(tags.SOURCE)
    if not has_image(source):
        return source
    is_automatic = not source.GetDisplayNode() or source.GetDisplayNode().GetAutoWindowLevel()
    if Contrast(result.GetAttribute(tags.SOURCE_CONTRAST) or "").is_ct:
        if is_automatic or source not in scans.volumes_on_show() or not results_in_view():
            display.set_window(source, *display.BRAIN_WINDOW_HU)
    elif is_automatic:
        display.show_as_image(source, tags.provenance(source))
    return source
