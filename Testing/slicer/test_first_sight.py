"""What a user sees on a screen of 1366 x 768: the panel, the views, their windows and legends."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
from PySide6 import QtGui, QtWidgets
from scipy import ndimage

from mrsynth.core.notices import Notice
from mrsynth.testing.phantom import TISSUES, head_phantom
from MRSynthesisLib.scene import display, tags
from Testing.host import loading
from Testing.host.strict_qt import native
from Testing.host.user import (
    VIEWS,
    compare,
    drawn,
    is_in_sight,
    lay_out,
    pick,
    settle,
    slice_node,
    synthesize,
    table_in_view,
    title,
)
from Testing.host.window import PANEL_WIDTH
from Testing.support.models import identity_model

SHAPE, SPACING = (10, 72, 60), (10.0, 3.2, 3.2)
LONG = "A warning that goes on for more than one line of the panel, and then for another. " * 2


def add(contrast):
    return loading.add_phantom(contrast, SHAPE, SPACING)


@pytest.fixture
def model(user_models):
    return identity_model(user_models / "tiny.safetensors", size=72, pixel_mm=3.2)


@pytest.fixture
def compared(host, panel):
    synthesize(panel, add("ct"))
    panel.compare.box.collapsed = False
    found = compare(panel, add("t2"), "aligned")
    settle(host)
    return found


def test_a_message_is_whole_on_a_second_visit(host, panel):
    panel.compare.box.collapsed = False
    for module in ("Data", "MRSynthesis"):
        host.select_module(module)
        lay_out()
    message = native(panel.compare.activity.message)
    for text in (LONG, LONG * 3, LONG * 6):
        panel.compare.activity.tell(text)
        lay_out()
        assert message.height() >= message.heightForWidth(message.width()) > message.fontMetrics().height()


def test_the_figures_of_a_comparison_scroll_into_sight(host, panel, compared):
    host.wait_until(lambda: is_in_sight(panel.compare.activity.message), seconds=10)


def test_a_warning_cannot_be_overlooked(host, panel, compared):
    colour, result = slice_node(VIEWS[1]).GetLayoutColor(), compared.synthetic
    tags.mark(result, replace(tags.provenance(result), warnings=(LONG,)))
    panel.result.box.collapsed = True
    panel.refresh()
    lay_out()
    assert is_in_sight(panel.result.warnings) and result.GetName() in panel.result.warnings.text
    assert host.layout_manager.controllers[VIEWS[1]].legible_title().startswith("SYNTHETIC ⚠")
    assert slice_node(VIEWS[1]).GetLayoutColor() != colour and "⚠" not in title(VIEWS[0])
    synthesize(panel, add("ct"))
    assert slice_node(VIEWS[1]).GetLayoutColor() == colour and not panel.result.warnings.visible


def test_a_comparison_does_not_repeat_the_warning_above_it(host, panel):
    result = synthesize(panel, add("ct"))
    tags.mark(result, replace(tags.provenance(result), warnings=(Notice("metal", LONG),)))
    found = compare(panel, add("t2"), "aligned")
    assert LONG in found.warnings and LONG in panel.result.warnings.text
    assert "MAE" in panel.compare.activity.message.text and LONG not in panel.compare.activity.message.text


def test_the_model_card_does_not_widen_the_panel(host, panel):
    panel.synthesis.select_model("ct-t2")
    card = native(panel.synthesis.card)
    card.parent().setCollapsed(False)
    panel.refresh()
    lay_out()
    assert host.main_window.module_panel.width() == PANEL_WIDTH > card.width()


def test_coloured_boxes_can_be_read_after_a_change_of_theme(panel):
    before, dark = QtWidgets.QApplication.palette(), QtGui.QPalette(QtGui.QColor(50, 50, 50))
    lay_out()
    try:
        QtWidgets.QApplication.setPalette(dark)
        lay_out()
        notice = native(panel.notice)
        corner = notice.mapTo(notice.window(), notice.rect().topLeft())
        picture = notice.window().grab(notice.rect().translated(corner)).toImage()
    finally:
        QtWidgets.QApplication.setPalette(before)
    picture = picture.convertToFormat(QtGui.QImage.Format.Format_Grayscale8)
    greys = np.reshape(picture.constBits(), (picture.height(), -1))[:, 8:120].astype(int)  # text, and no link
    assert np.abs(greys - np.median(greys)).max() > 150


def test_all_views_have_one_scale(host, panel):
    (ct := add("ct")).SetName("2: Head 5.0 H31s axial")  # one title is then longer than half the room
    synthesize(panel, ct)
    settle(host)
    pick(panel.result.plane, "Coronal")
    first, second = (np.divide(view.GetFieldOfView(), view.GetDimensions())[:2] for view in map(slice_node, VIEWS[:2]))
    assert first == pytest.approx(second, rel=0.005)


def test_the_head_fills_its_view(host, panel):
    """It lies off the middle of a wide field."""
    voxels = np.pad(head_phantom("ct", SHAPE, SPACING), ((0, 0), (10, 50), (60, 10)), constant_values=-1000)
    synthesize(panel, slicer.util.addVolumeFromArray(voxels, np.diag([-3.2, -3.2, 10, 1])))
    settle(host)
    head = drawn(VIEWS[1]) > 30
    rows, columns = head.any(axis=1), head.any(axis=0)
    assert max(rows.mean(), columns.mean()) > 0.8 and not (rows[[0, -1]].any() or columns[[0, -1]].any())


@pytest.mark.parametrize("contrast", ["t1", "t2", "flair"])
def test_the_window_suits_the_brain(host, panel, user_models, contrast):
    """Of a source whose scalp is far brighter than its brain, and of a result that is like it."""
    identity_model(user_models / "mr.safetensors", f"{contrast}-input", contrast, size=72, pixel_mm=3.2)
    panel.list_models()
    source, hu = add(contrast), head_phantom("ct", SHAPE, SPACING)
    white, fluid = (np.abs(hu - TISSUES[name]["ct"]) < 3 for name in ("white", "fluid"))
    scalp = (hu > -500) & ~ndimage.binary_erosion(hu > -500, np.ones((1, 5, 5)))
    slicer.util.arrayFromVolume(source)[scalp] *= 3
    for node in (source, synthesize(panel, source, "mr")):
        low, high = display.window_of(node)
        greys = (slicer.util.arrayFromVolume(node) - low) / (high - low)
        assert np.median(greys[white]) > (0.25 if contrast == "t2" else 0.5) and np.median(greys[white]) < 0.8
        assert np.median(greys[fluid]) <= 1.05


def test_the_table_opens_on_the_three_main_measures(host, panel, compared):
    table = table_in_view()
    assert [table.GetCellText(row, 0) for row in range(table.GetNumberOfRows())] == ["MAE", "PSNR (dB)", "SSIM"]
    panel.compare.all_measures.click()
    settle(host)
    assert table_in_view() is compared.table and compared.table.GetNumberOfRows() > 3


def test_the_table_has_room(host, compared):
    assert host.main_window.views["MRSynthesisTable"].width() >= 280


def test_legends_have_round_ticks_and_leave_the_head_free(host, panel, compared):
    panel.result.overlay.click()
    settle(host)
    (error,), (difference,) = (host.layout_manager.legends(view) for view in (VIEWS[1], VIEWS[3]))
    ticks = np.linspace(*error.GetLookupTable().GetRange(), error.GetNumberOfLabels())
    assert all(len(f"{tick:g}".strip("0.")) <= 2 for tick in ticks)
    head = drawn(VIEWS[0])[::-1] > 30
    for legend in (error, difference):
        (left, bottom), (width, height) = (
            np.multiply(share, head.shape[::-1]).astype(int) for share in (legend.GetPosition(), legend.GetPosition2())
        )
        assert not head[bottom : bottom + height, left : left + width].any()
        assert height < 100, "Slicer scales the text to the legend's size."


def test_the_data_probe_tells_an_image_from_its_expected_error(panel):
    """Modules/Scripted/DataProbe/DataProbe.py keeps the first 12 and the last 9 letters of a long name."""
    (ct := add("ct")).SetName("2: Head 5.0 H31s")
    panel.advanced.expected_error.checked = True
    result = synthesize(panel, ct)
    names = [node.GetName() for node in (result, result.GetNodeReference(tags.EXPECTED_ERROR))]
    assert [name[:12] + "..." + name[-9:] for name in names] == ["SYNTHETIC T2... 5.0 H31s", "SYNTHETIC T2...ted error"]
