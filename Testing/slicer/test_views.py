"""Every view shows what its title says, under controllers that behave as Slicer's do."""

import random
import subprocess
import sys

import numpy as np
import pytest
import slicer

from Testing.host import loading
from Testing.host.extension import ROOT
from Testing.host.user import VIEWS, compare, layers, overlaid, pick, settle, shown, synthesize, table_in_view, title
from Testing.support.models import identity_model

pytestmark = pytest.mark.usefixtures("warm_worker")

ONE_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView
PAIR, COMPARISON = 7101, 7103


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
    assert shown() == [ct, result, found.acquired, found.difference] and table_in_view() is found.table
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
    for node in (ct, found.table):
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


def test_the_layout_menu(host, panel, compared):
    ct, result, found = compared
    actions = {action.text(): action for action in host.main_window.layout_menu.actions()}
    panel.result.restore.click()
    actions["MR Synthesis: side by side"].trigger()
    settle(host)
    assert host.layout_manager.layout == PAIR and shown(2) == [ct, result]
    actions["MR Synthesis: comparison"].trigger()
    settle(host)
    assert shown() == [ct, result, found.acquired, found.difference] and table_in_view() is found.table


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
    assert len(slicer.util.getNodesByClass("vtkMRMLTableNode")) == 2, "The stored comparison was not replaced."
    assert len(list(logic.export(result, tmp_path / "series").wait().path.iterdir())) == 8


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
        assert table_in_view() is found.table
        difference = result.GetNodeReference("MRSynthesis.AbsoluteDifference") or found.difference
        return [result.GetNodeReference("MRSynthesis.Source"), result, found.acquired, difference]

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
        if node := self.random.choice(before) or self.any(bool):
            slicer.mrmlScene.RemoveNode(node)
        return [None if volume is node else volume for volume in before]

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
        assert volume.GetName()[:20] in title(view) if volume else seen or title(view) == str(number)
    assert not (table := table_in_view()) or table.GetName().startswith("Metrics")


@pytest.mark.parametrize("seed", [0, 1])
def test_a_random_walk(host, panel, tmp_path, seed):
    host.layout_manager.setLayout(COMPARISON)
    walk = Walk(host, panel, tmp_path, seed)
    actions = [walk.synthesize, walk.compare, walk.compare, walk.overlay, walk.fade, walk.delete] * 3
    actions += [walk.difference, walk.choose, walk.rename, walk.save, walk.reload] * 2 + [walk.close]
    walk.random.shuffle(actions)
    for action in actions:
        print(action.__name__)
        expected = action()
        settle(host)
        assert expected is None or shown() == expected
        check_titles()
        assert not layers("Red").GetBackgroundVolumeID() and not layers("Red").GetHotLinkedControl()
