"""Every view shows what its title says, under controllers that behave as Slicer's do."""

import random
import subprocess
import sys

import numpy as np
import pytest
import slicer

from Testing.host import loading
from Testing.host.extension import ROOT
from Testing.host.scene import DICOM_BROWSER
from Testing.host.user import (
    VIEWS,
    compare,
    layers,
    overlaid,
    pick,
    settle,
    shown,
    slice_node,
    synthesize,
    table_in_view,
    title,
)
from Testing.support.models import identity_model

pytestmark = pytest.mark.usefixtures("warm_worker")

ONE_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView
PAIR, COMPARISON = 7101, 7103
USERS_VIEWS = ("Red", "Green", "Yellow")


def on_show(host):
    """The volumes in the views of the present layout."""
    views = [view for view in (*USERS_VIEWS, *VIEWS) if view in host.main_window.views]
    ids = [layers(view).GetBackgroundVolumeID() for view in views if host.main_window.views[view].isVisible()]
    return list(map(slicer.mrmlScene.GetNodeByID, dict.fromkeys(filter(None, ids))))


def add(contrast, seed=0):
    return loading.add_phantom(contrast, (8, 44, 38), (12.0, 5.0, 5.0), seed)


@pytest.fixture
def model(user_models):
    return identity_model(user_models / "tiny.safetensors", size=48, pixel_mm=4.8)


@pytest.fixture
def compared(host, panel):
    """The source, the result, and their comparison with an acquired scan, from the user's one-up layout."""
    host.layout_manager.setLayout(ONE_UP)
    ct = add("ct")
    result = synthesize(panel, ct)
    return ct, result, compare(panel, add("t2"), "aligned")


def test_a_second_compare(panel, compared):
    ct, result, _ = compared
    found = compare(panel, panel.compare.acquired.currentNode(), "aligned")
    assert shown() == [ct, result, found.acquired, found.difference]
    assert table_in_view().GetCellText(0, 1) == found.table.GetCellText(0, 1)
    assert found.acquired.GetName() == "T2 matched"


def test_the_expected_error_and_fade_leave_each_other_alone(host, panel, compared):
    panel.compare.fade.value = 20
    panel.result.overlay.click()
    settle(host)
    panel.refresh()
    assert panel.compare.fade.value == 20 and layers(VIEWS[0]).GetForegroundOpacity() == 0.2
    assert title(VIEWS[0]) == "CT + T2 matched"
    panel.compare.fade.value = 0
    assert overlaid(VIEWS[1]) is compared[1].GetNodeReference("MRSynthesis.ExpectedError")


def test_a_deleted_node_leaves_its_view_empty(compared):
    ct, result, found = compared
    for node in (ct, table_in_view()):
        slicer.mrmlScene.RemoveNode(node)
    assert shown() == [None, result, found.acquired, found.difference]
    assert title(VIEWS[0]) == "1" and not table_in_view()


def test_a_choice_in_one_view_stays_there(host, compared):
    ct, result, found = compared
    host.layout_manager.controllers[VIEWS[2]].choose("Background", ct)
    assert shown() == [ct, result, ct, found.difference] and title(VIEWS[2]) == "CT"


def test_linking_does_not_spread_to_the_users_views(compared):
    assert not layers("Red").GetLinkedControl() and not layers("Red").GetHotLinkedControl()


def test_the_narrowest_view_still_says_synthetic(host, compared):
    assert host.layout_manager.controllers[VIEWS[1]].legible_title().startswith("SYNTHETIC")


def test_nothing_of_a_patient_outlives_close_scene(host, panel, compared):
    assert "MAE" in panel.compare.activity.message.text
    slicer.mrmlScene.Clear(0)
    settle(host)
    assert not panel.compare.activity.message.text and host.layout_manager.layout == ONE_UP
    assert [title(view) for view in VIEWS] == ["1", "2", "3", "4"] and not table_in_view()


def test_figures_go_when_another_result_is_chosen(panel, compared):
    synthesize(panel, add("ct", seed=1))
    assert not panel.compare.activity.message.text and not table_in_view() and shown()[2:] == [None, None]


def test_quitting_keeps_the_users_layout(host):
    for layout in (ONE_UP, PAIR):
        host.layout_manager.setLayout(layout)
    assert host.quit() == ONE_UP


def test_the_plane_switch(host, panel, compared):
    for plane, axis in ("Sagittal", 0), ("Coronal", 1), ("Axial", 2):
        pick(panel.result.plane, plane)
        for view in VIEWS:
            matrix = slicer.mrmlScene.GetSingletonNode(view, "vtkMRMLSliceNode").GetSliceToRAS()
            assert np.abs(slicer.util.arrayFromVTKMatrix(matrix)[axis, 2]) == pytest.approx(1)


def test_the_layout_button_does_not_take_our_name(host):
    assert host.main_window.layout_menu.actions() and not host.main_window.layout_button


def test_the_dicom_browser_is_not_the_users_layout(host, panel, compared):
    panel.synthesis.dicom.click()
    host.select_module("MRSynthesis")
    panel.result.restore.click()
    assert host.layout_manager.layout == ONE_UP


def test_a_saved_comparison_reopens_as_one(host, panel, compared, tmp_path):
    synthesize(panel, compared[0])  # not the first in the list, which a selector takes by itself
    compare(panel, panel.compare.acquired.currentNode())
    names = [volume.GetName() for volume in shown()]
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    settle(host)
    assert host.layout_manager.layout == COMPARISON and [volume.GetName() for volume in shown()] == names


def test_deleting_a_scan_puts_nothing_in_its_place(host, panel):
    ct = loading.show_loaded(add("ct"))
    synthesize(panel, ct)
    add("ct", seed=1)
    slicer.mrmlScene.RemoveNode(ct)
    settle(host)
    assert not any(layers(view).GetBackgroundVolumeID() for view in USERS_VIEWS)
    assert not panel.synthesis.input.currentNode() and not panel.synthesis.button.widget.enabled


def test_deleting_a_result_deletes_its_expected_error(host, panel):
    ct, panel.advanced.expected_error.checked = add("ct"), True
    slicer.mrmlScene.RemoveNode(synthesize(panel, ct))
    settle(host)
    assert slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode") == [ct]
    assert not slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode")


@pytest.mark.parametrize("module", ["MRSynthesis", "DICOM"])
def test_a_loaded_scan_is_shown_and_becomes_the_input(host, panel, compared, module):
    host.select_module(module)
    other = loading.show_loaded(add("ct", seed=1))
    host.select_module("MRSynthesis")
    settle(host)
    assert on_show(host) == [other] and panel.synthesis.input.currentNode() is other
    assert host.layout_manager.layout == ONE_UP


@pytest.mark.parametrize("layout", [ONE_UP, COMPARISON])
def test_a_chosen_input_is_shown(host, panel, compared, layout):
    first = loading.show_loaded(add("ct", seed=1))
    loading.show_loaded(add("ct", seed=2))
    host.layout_manager.setLayout(layout)
    settle(host)
    panel.synthesis.input.setCurrentNode(first)
    settle(host)
    assert on_show(host) == [first] and panel.synthesis.input.currentNode() is first


def test_the_wheel_turns_in_a_tilted_series(host, panel):
    synthesize(panel, loading.add_phantom("ct", (8, 88, 76), (12.0, 2.5, 2.5), tilt_degrees=20))
    for view in VIEWS[:2]:
        before = slice_node(view).GetSliceOffset()
        host.layout_manager.controllers[view].turn_wheel()
        assert slice_node(view).GetSliceOffset() - before == pytest.approx(12 * np.cos(np.radians(20)))
    synthesize(panel, add("ct"))
    assert slice_node(VIEWS[0]).GetSliceSpacingMode() == slicer.vtkMRMLSliceNode.AutomaticSliceSpacingMode


def test_the_layout_menu(host, panel, compared):
    ct, result, found = compared
    actions = {action.text(): action for action in host.main_window.layout_menu.actions()[-1].menu().actions()}
    panel.result.restore.click()
    actions["Side by side"].trigger()
    settle(host)
    assert host.layout_manager.layout == PAIR and shown(2) == [ct, result]
    actions["Comparison"].trigger()
    settle(host)
    assert shown() == [ct, result, found.acquired, found.difference] and table_in_view().GetNumberOfRows() == 3


def test_a_scene_of_release_0_2_0_opens_whole_in_a_new_session():
    done = subprocess.run(
        [sys.executable, "-m", "Testing.slicer.new_session"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


def test_a_result_of_release_0_2_0_goes_on(host, panel, logic, tmp_path):
    """It has its tilted source's slices and acquisition transform."""
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/released/0.2.0/scene.mrb"), True)
    settle(host)
    result = panel.result.selector.currentNode()
    found = compare(panel, panel.compare.acquired.currentNode())
    assert shown() == [slicer.util.getNode("CT"), result, found.acquired, found.difference]
    assert len(slicer.util.getNodesByClass("vtkMRMLTableNode")) == 3, "The stored comparison was not replaced."
    assert len(list(logic.export(result, tmp_path / "series").wait().path.iterdir())) == 8


def test_a_scene_of_release_0_3_0_goes_on(host, panel, logic):
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/released/0.3.0/scene.mrb"), True)
    settle(host)
    made = logic.contrasts_of(slicer.util.getNode("SYNTHETIC T2 from CT"))
    assert list(made) == ["T2", "T1", "FLAIR"] and panel.synthesis.input.currentNode().GetName() == "CT"
    assert all(node.GetNodeReference("MRSynthesis.ExpectedError").GetImageData() for node in made.values())
    logic.show_comparison(made["T2"]).wait()
    assert table_in_view().GetCellText(0, 1) == "46.7" and shown()[2].GetName() == "T2 matched"


class Walk:
    """Random actions of a user. One that opens views returns the volumes that they must then show."""

    def __init__(self, host, panel, folder, seed):
        self.host, self.panel, self.random, self.saved = host, panel, random.Random(seed), folder / "scene.mrb"

    def any(self, test):
        volumes = [node for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode") if test(node)]
        return self.random.choice(volumes) if volumes else None

    def scan(self, contrast):
        scan = self.any(lambda node: node.GetAttribute("Drawn") == contrast) if self.random.random() < 0.8 else None
        (scan := scan or add(contrast)).SetAttribute("Drawn", contrast)
        return scan

    def synthesize(self):
        self.panel.synthesis.output.setCurrentNode(self.random.choice([None, self.panel.result.selector.currentNode()]))
        return [source := self.scan("ct"), synthesize(self.panel, source), None, None]

    def compare(self):
        if not (result := self.panel.result.selector.currentNode()):
            return self.synthesize()
        found = compare(self.panel, self.scan("t2"), "aligned")
        assert table_in_view().GetCellText(0, 1) == found.table.GetCellText(0, 1)
        difference = result.GetNodeReference("MRSynthesis.AbsoluteDifference") or found.difference
        return [result.GetNodeReference("MRSynthesis.Source"), result, found.acquired, difference]

    def three_planes(self):
        if result := self.panel.result.selector.currentNode():
            self.panel.result.three_planes.click()
            return [result.GetNodeReference("MRSynthesis.Source"), result, result, result]
        return None

    def overlay(self):
        self.panel.result.overlay.click()

    def difference(self):
        self.panel.compare.difference.currentIndex = self.random.randrange(2)

    def fade(self):
        before = shown()
        self.panel.compare.fade.value = self.random.choice([0, 40, 100])
        return before

    def choose(self):
        volumes, index, chosen = shown(), self.random.randrange(4), self.any(bool)
        self.host.layout_manager.controllers[VIEWS[index]].choose("Background", chosen)
        return [*volumes[:index], chosen, *volumes[index + 1 :]]

    def rename(self):
        if node := self.random.choice(shown()):
            node.SetName(f"volume {self.random.randrange(1000)}")

    def delete(self):
        before = shown()
        owners = [volume.GetNodeReference("MRSynthesis.Owner") for volume in before if volume]  # they take a map along
        if node := self.random.choice(before) or self.any(bool):
            slicer.mrmlScene.RemoveNode(node)
        gone = [volume for volume in before if volume and not volume.GetScene()]
        return [None if volume in gone else volume for volume in before] if node not in owners else None

    def load(self):
        scan = loading.show_loaded(add(contrast := self.random.choice(["ct", "t2"])))
        scan.SetAttribute("Drawn", contrast)
        settle(self.host)
        assert on_show(self.host) == [scan] and self.panel.synthesis.input.currentNode() is scan

    def delete_a_scan(self):
        if scan := self.any(lambda node: node.GetAttribute("Drawn")):
            slicer.mrmlScene.RemoveNode(scan)

    def visit(self):
        """Another module, in which a scan may be loaded or deleted."""
        self.host.select_module(self.random.choice(["Data", "DICOM"]))
        if self.random.random() < 0.5:
            loading.show_loaded(add("ct")).SetAttribute("Drawn", "ct")
        else:
            self.delete_a_scan()
        settle(self.host)
        self.host.select_module("MRSynthesis")

    def browse(self):
        self.panel.synthesis.dicom.click()
        self.host.select_module("MRSynthesis")
        self.panel.result.restore.click()
        assert self.host.layout_manager.layout != DICOM_BROWSER

    def save(self):
        assert slicer.mrmlScene.WriteToMRB(str(self.saved))
        self.titles = [title(view) for view in VIEWS]

    def reload(self):
        if not self.saved.exists():
            self.save()
        assert slicer.mrmlScene.ReadFromMRB(str(self.saved), True)
        assert [title(view) for view in VIEWS] == self.titles

    def close(self):
        slicer.mrmlScene.Clear(0)
        return [None] * 4


def check_titles():
    for number, (view, volume) in enumerate(zip(VIEWS, shown(), strict=True), 1):
        seen = [node for node in (volume, overlaid(view)) if node]
        assert title(view).startswith("SYNTHETIC") == any(node.GetAttribute("MRSynthesis.Provenance") for node in seen)
        assert volume.GetName()[:20] in title(view).replace(" ⚠", "") if volume else seen or title(view) == str(number)
    assert not (table := table_in_view()) or table.GetName().startswith(("Metrics", "Main metrics"))


def check_users_views():
    for view in USERS_VIEWS:
        volume = slicer.mrmlScene.GetNodeByID(layers(view).GetBackgroundVolumeID() or "")
        assert (not volume or volume.GetAttribute("Drawn")) and not layers(view).GetHotLinkedControl()


def check_input(host, panel):
    host.wait_until(lambda: is_input_on_show(host, panel), seconds=10)
    chosen = panel.synthesis.input.currentNode()
    assert not chosen or chosen.GetAttribute("Drawn")


def is_input_on_show(host, panel):
    """Unless no scan is. A result stands for its source."""
    sources = [volume.GetNodeReference("MRSynthesis.Source") or volume for volume in on_show(host)]
    scans = [volume for volume in sources if volume.GetAttribute("Drawn")]
    return not scans or panel.synthesis.input.currentNode() in scans


@pytest.mark.parametrize("seed", [0, 1])
def test_a_random_walk(host, panel, tmp_path, seed):
    host.layout_manager.setLayout(COMPARISON)
    walk = Walk(host, panel, tmp_path, seed)
    actions = [walk.synthesize, walk.compare, walk.compare, walk.overlay, walk.fade, walk.delete] * 3
    actions += [walk.difference, walk.choose, walk.rename, walk.save, walk.reload] * 2 + [walk.close]
    actions += [walk.load, walk.delete_a_scan, walk.visit, walk.browse, walk.three_planes] * 2
    walk.random.shuffle(actions)
    for action in actions:
        print(action.__name__)
        expected = action()
        settle(host)
        assert expected is None or shown() == expected
        check_titles()
        check_users_views()
        check_input(host, panel)
