"""From a loaded volume to a result in the scene, by clicking the panel."""

import numpy as np
import pytest
import qt
import SimpleITK as sitk
import slicer
import torch
import vtk
from slicer.util import arrayFromVolume

from mrsynth.cli import main
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import FailedCheck
from mrsynth.models.catalogue import find_model
from mrsynth.volumes.files import write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic
from MRSynthesisLib.manual import HOMEPAGE
from MRSynthesisLib.scene import display, layouts, tags, views
from MRSynthesisLib.scene.placement import matrix_of
from Testing.host import loading
from Testing.host.extension import ROOT
from Testing.host.user import VIEWS, click, compare, drawn, layers, pick, settle, synthesize
from Testing.support.models import identity_model, phantom_image


def volumes():
    return slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")


def test_voxels_equal_the_command_lines(host, panel, model, tmp_path):
    sitk.WriteImage(phantom_image(), tmp_path / "ct.nrrd")
    assert main(["synthesize", str(tmp_path / "ct.nrrd"), "-o", str(tmp_path / "t2.nrrd"), "--model", str(model)]) == 0
    ct = loading.load_file(host, tmp_path / "ct.nrrd")
    before = arrayFromVolume(ct).copy()
    result = synthesize(panel, ct)
    expected = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "t2.nrrd"))
    assert expected.max() > 500
    np.testing.assert_allclose(arrayFromVolume(result), expected, atol=1e-6)  # Slicer rounds the spacing's last bit
    np.testing.assert_array_equal(arrayFromVolume(ct), before)
    assert panel.result.selector.currentNode() is result
    assert panel.synthesis.input.currentNode() is ct and panel.synthesis.output.currentNode() is None


@pytest.mark.parametrize("geometry", ["sheared", "acquisition transform", "linear transform"])
def test_result_overlies_its_source(panel, geometry):
    ct = loading.add_phantom(tilt_degrees=20 * (geometry == "sheared"))
    if geometry == "acquisition transform":
        slices = np.arange(24)
        loading.add_acquisition_transform(ct, np.outer(slices, (0, 2, 0)) + np.outer(abs(slices - 8), (0, 0, 1.5)))
    if geometry == "linear transform":
        moved = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
        turn = [[0.98, -0.199, 0, 30], [0.199, 0.98, 0, -20], [0, 0, 1, 9], [0, 0, 0, 1]]
        slicer.util.updateTransformMatrixFromArray(moved, np.array(turn))
        ct.SetAndObserveTransformNodeID(moved.GetID())
    result = synthesize(panel, ct)
    if geometry != "acquisition transform":  # that one gets the command line's regular grid
        assert arrayFromVolume(result).shape == arrayFromVolume(ct).shape
        np.testing.assert_allclose(matrix_of(result), matrix_of(ct), atol=1e-9)
        assert result.GetParentTransformNode() is ct.GetParentTransformNode()
    display.set_window(result, 0, arrayFromVolume(result).max())  # what the source's window has become
    for orientation in ("Axial", "Sagittal"):  # the model passes its input through, so the two views look alike
        for name in layouts.VIEWS[:2]:
            slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode").SetOrientation(orientation)
        # Shifts of 1 mm. Slices of 7.5 mm that were mixed anew agree to a third of that.
        view = views.slice_node(0)
        source, made = (drawn(name)[:, : view.GetDimensions()[0] - 1] for name in VIEWS[:2])  # one may be a pixel wider
        mm = view.GetDimensions()[0] / view.GetFieldOfView()[0]
        across, up = round(mm), round(mm * (2.5 if geometry == "acquisition transform" else 1))
        shifts = [(0, 0), (0, -across), (0, across), (-up, 0), (up, 0)]
        likeness = [np.corrcoef(source.ravel(), np.roll(made, shift, (0, 1)).ravel())[0, 1] for shift in shifts]
        assert likeness[0] == max(likeness) > 0.9


def test_result_is_filed_and_marked(panel, model):
    ct = loading.add_phantom()
    ct.SetAttribute("DICOM.instanceUIDs", "1.2.3")
    loading.file_under(ct, "P1", "CT")
    result = synthesize(panel, ct)
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(result)
    assert hierarchy.GetItemParent(item) == hierarchy.GetItemParent(hierarchy.GetItemByDataNode(ct))
    attributes = {name: hierarchy.GetItemAttribute(item, name) for name in hierarchy.GetItemAttributeNames(item)}
    assert attributes == {"DICOM.Modality": "MR", "DICOM.SeriesDescription": "SYNTHETIC T2 (tiny)"}
    assert not hierarchy.GetItemUID(item, "DICOM") and not result.GetAttribute("DICOM.instanceUIDs")
    assert result.GetName() == "SYNTHETIC T2 from CT"
    assert tags.provenance(result).identity == find_model(model).identity


def test_views_are_linked_and_the_layout_comes_back(host, panel):
    manager = slicer.app.layoutManager()
    manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)
    ct = loading.add_phantom()
    red = manager.sliceWidget("Red").sliceLogic().GetSliceCompositeNode()
    red.SetBackgroundVolumeID(ct.GetID())
    synthesize(panel, ct)
    result = synthesize(panel, ct)
    left, right = (manager.sliceWidget(name).sliceLogic() for name in layouts.VIEWS[:2])
    assert [left.GetBackgroundLayer().GetVolumeNode(), right.GetBackgroundLayer().GetVolumeNode()] == [ct, result]
    assert (ct.GetDisplayNode().GetWindow(), ct.GetDisplayNode().GetLevel()) == (80, 40)
    assert right.GetSliceNode().GetLayoutLabel().startswith("SYNTHETIC")
    left.StartSliceOffsetInteraction()
    left.SetSliceOffset(21)
    assert right.GetSliceOffset() == pytest.approx(21), "It does not follow during the drag."
    left.EndSliceOffsetInteraction()
    assert not left.GetSliceNode().GetInteracting()
    result.SetName("renamed")
    left.GetSliceCompositeNode().SetBackgroundVolumeID(result.GetID())
    assert left.GetSliceNode().GetLayoutLabel() == "SYNTHETIC renamed"
    panel.result.restore.click()
    assert manager.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView
    assert red.GetBackgroundVolumeID() == ct.GetID()
    assert panel.result.restore.widget.toolTip == "Your own layout is showing."


def test_output_offers_only_other_results(panel, logic):
    ct, other = loading.add_phantom(), loading.add_phantom(seed=1)
    result = synthesize(panel, ct)
    first, count = arrayFromVolume(result).copy(), len(volumes())
    output = panel.synthesis.output
    assert [output.nodeFromIndex(index) for index in range(output.nodeCount())] == [result]
    output.setCurrentNode(result)
    assert synthesize(panel, other) is result
    assert len(volumes()) == count and not np.array_equal(arrayFromVolume(result), first)
    assert result.GetNodeReference(tags.SOURCE) is other
    for scan, cause in (ct, "also the input"), (other, "No scan is overwritten"):
        with pytest.raises(MRSynthError, match=cause):
            logic.synthesize(ct, "tiny", scan).wait()


def test_settings_and_tags_survive_a_saved_scene(host, panel, warm_worker, tmp_path):
    loading.add_phantom("t1")
    result = synthesize(panel, loading.add_phantom())
    made = Provenance('a "b"; c: 5% <é>', "abc", "t2", warnings=("One; two: three.\nFour",))
    tags.mark(result, made)
    panel.advanced.device.currentIndex = panel.advanced.device.findData("cpu")
    panel.advanced.expected_error.checked = True
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear(0)
    host.wait_until(lambda: panel.advanced.device.currentData == "auto")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    host.wait_until(lambda: panel.advanced.device.currentData == "cpu")
    result = panel.result.selector.currentNode()
    assert tags.provenance(result) == made and made.warnings[0] in panel.result.warnings.text
    assert result.GetNodeReference(tags.SOURCE) is panel.synthesis.input.currentNode() is slicer.util.getNode("CT")
    assert panel.synthesis.model.currentData == "tiny" and panel.advanced.expected_error.checked
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    assert hierarchy.GetItemAttribute(hierarchy.GetItemByDataNode(result), "DICOM.Modality") == "MR"


def test_settings_of_a_newer_version_are_left_alone(host, logic):
    node = logic.getParameterNode()
    node.SetParameter("Format", "2")
    node.SetParameter("Device", "cpu")
    panel = host.open_panel("MRSynthesis").panel
    assert "newer MRSynthesis" in panel.problem.text and panel.advanced.device.currentData == "auto"
    assert (node.GetParameter("Format"), node.GetParameter("Device")) == ("2", "cpu")


def test_the_fitting_model_is_preselected(host, panel, user_models):
    identity_model(user_models / "mr.safetensors", "t1", "t2")
    section = panel.synthesis
    host.wait_until(lambda: section.model.findData("mr") >= 0)
    section.select_model("tiny")
    t1, ct = loading.add_phantom("t1"), loading.add_phantom()
    host.wait_until(lambda: find_model(section.model.currentData).description.source == "t1")
    section.input.setCurrentNode(ct)
    section.select_model("mr")  # the user is quicker than the worker, and has the last word
    section.suggestion.wait()
    assert section.model.currentData == "mr"
    section.input.setCurrentNode(t1)
    assert section.suggestion.wait().name == "mr" == section.model.currentData  # it fits as well as any other


def test_a_click_before_the_suggestion_uses_the_suggested_model(host, panel, user_models):
    identity_model(user_models / "mr.safetensors", "t1", "t2")
    panel.list_models()
    panel.synthesis.select_model("tiny")
    loading.add_phantom("t1")
    panel.refresh()
    assert not panel.synthesis.suggestion.done
    result = click(panel.synthesis.button, panel.synthesis.activity)
    assert tags.provenance(result).model == panel.synthesis.model.currentData != "tiny"


def test_a_quick_click_keeps_the_users_model_if_it_fits(panel):
    synthesize(panel, loading.add_phantom())
    panel.synthesis.input.setCurrentNode(loading.add_phantom(seed=1))
    assert tags.provenance(click(panel.synthesis.button, panel.synthesis.activity)).model == "tiny"


def test_no_worker_starts_while_another_module_is_in_view(host, panel):
    panel.exit()
    loading.add_phantom()
    host.wait_until(lambda: panel.synthesis.button.widget.enabled)
    assert panel.synthesis.suggestion is None


def test_a_refusal_can_be_forced_and_stays_on_the_result(panel):
    t1, activity = loading.add_phantom("t1"), panel.synthesis.activity
    with pytest.raises(MRSynthError):
        synthesize(panel, t1)
    assert "not a CT" in activity.message.text and "--force" not in activity.message.text
    assert volumes() == [t1] and activity.anyway.widget.visible
    result = click(activity.anyway, activity)
    assert tags.provenance(result).warnings[0].startswith("Forced: The input is not a CT")
    assert panel.result.warnings.visible and "Forced:" in panel.result.warnings.text
    assert panel.result.warnings.textFormat == qt.Qt.PlainText and not activity.anyway.widget.visible


def test_going_on_passes_only_the_checks_that_were_shown(panel, logic, monkeypatch):
    activity, requests, send = panel.synthesis.activity, [], logic.runner.worker.send
    monkeypatch.setattr(logic.runner.worker, "send", lambda request: (requests.append(request), send(request)))
    with pytest.raises(FailedCheck) as refusal:
        synthesize(panel, loading.add_phantom("t1", (4, 128, 112)))
    result = click(activity.anyway, activity)
    assert requests[-1]["arguments"]["allow"] == refusal.value.codes == (tags.warnings(result)[0].code,)


def test_the_offer_to_force_lapses_with_another_input(panel):
    with pytest.raises(MRSynthError):
        synthesize(panel, loading.add_phantom("t1"))
    panel.synthesis.input.setCurrentNode(loading.add_phantom("t2"))
    assert not panel.synthesis.activity.anyway.widget.visible and not panel.synthesis.activity.message.visible


def test_synthetic_input_is_refused_however_it_came(host, logic, model, tmp_path):
    image = phantom_image()
    mark_synthetic(image, Provenance("m", "i", "ct"))
    write_volume(image, tmp_path / "marked.nii.gz")
    named, tagged = loading.add_phantom(), loading.add_phantom()
    named.SetName("1002: SYNTHETIC T2")
    tags.mark(tagged, Provenance("m", "i", "ct"))
    for node in (loading.load_file(host, tmp_path / "marked.nii.gz"), named, tagged):
        with pytest.raises(MRSynthError, match="already synthetic"):
            logic.synthesize(node, model).wait()


def test_expected_error_overlay(host, panel):
    result = synthesize(panel, loading.add_phantom())
    plain = drawn(VIEWS[1])
    assert "cannot flag a lesion" in panel.result.overlay.toolTip and not result.GetNodeReference(tags.EXPECTED_ERROR)
    panel.result.overlay.click()
    settle(host)
    error = result.GetNodeReference(tags.EXPECTED_ERROR)
    assert error.GetName().startswith("SYNTHETIC") and tags.provenance(error).kind == "expected error"
    assert views.foreground(1) is error
    assert panel.result.overlay.checked and not np.array_equal(drawn(VIEWS[1]), plain)
    (legend,) = host.layout_manager.legends(VIEWS[1])
    assert legend.GetTitle().startswith("Expected error") and "brain = 1000" in legend.GetTitle()
    panel.result.overlay.click()
    host.wait_until(lambda: not views.layers(1).GetForegroundVolumeID())
    assert not host.layout_manager.legends(layouts.VIEWS[1])
    source = panel.synthesis.input.currentNode()
    synthesize(panel, source)
    slicer.mrmlScene.RemoveNode(source)
    settle(host)
    assert not panel.result.overlay.enabled and "no expected error" in panel.result.overlay.toolTip


def test_a_late_expected_error_is_the_one_that_came_at_once(logic):
    ct = loading.add_phantom("ct", (6, 112, 96), (20.0, 2.0, 2.0))
    early, late, stale = (
        logic.synthesize(ct, "ct-t2", expected_error=at_once, show=False).wait() for at_once in (True, False, False)
    )
    logic.show_expected_error(late).wait()
    maps = [arrayFromVolume(result.GetNodeReference(tags.EXPECTED_ERROR)) for result in (early, late)]
    np.testing.assert_array_equal(*maps)
    arrayFromVolume(ct)[:] = arrayFromVolume(ct)[:, :, ::-1].copy()
    arrayFromVolume(ct)[:, 30:70, 30:50] = 10
    with pytest.raises(MRSynthError, match="no longer gives this result"):
        logic.show_expected_error(stale).wait()


def test_adding_a_model(host, panel, tmp_path, user_models):
    section = panel.synthesis
    (tmp_path / "notes.safetensors").write_text("Not a model")
    host.dialogs.answers += [
        "",
        tmp_path / "notes.safetensors",
        identity_model(tmp_path / "R&D é.safetensors", "t2", "t1"),
    ]
    section.add.click()
    section.add.click()
    assert "not an MRSynthesis model" in section.activity.message.text
    section.add.click()
    assert section.model.currentData == "R&D é" and (user_models / "R&D é.safetensors").exists()
    assert section.activity.message.text == "The model is in the list as R&D é."
    assert section.summary.text == "Passes its input through." and section.summary.text in section.card.text


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [(np.zeros((4, 8, 8), "i2"), "holds no image"), (np.ones((4, 8, 8, 3), "u1"), "one grey image")],
)
def test_bad_volumes_are_named(logic, model, voxels, cause):
    node = slicer.util.addVolumeFromArray(
        voxels, nodeClassName=f"vtkMRML{'Vector' if voxels.ndim == 4 else 'Scalar'}VolumeNode"
    )
    with pytest.raises(MRSynthError, match=cause):
        logic.synthesize(node, model).wait()


def test_without_a_main_window(host, logic, model, monkeypatch):
    monkeypatch.setattr(host.application, "layout_manager", None)
    result = logic.synthesize(loading.add_phantom(shape=(1, 128, 112)), model).wait()
    assert arrayFromVolume(result).max() > 500
    logic.restore_layout()


def test_having_no_gpu_is_not_worth_a_line(panel, logic):
    logic.runner.shut_down()  # a worker says it only once
    synthesize(panel, loading.add_phantom(shape=(4, 128, 112)))
    assert "GPU" not in panel.synthesis.activity.message.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a GPU that does not work.")
def test_each_fall_back_to_the_cpu_is_told(panel):
    ct = loading.add_phantom(shape=(4, 128, 112))
    pick(panel.advanced.device, "cuda")
    for _ in range(2):
        synthesize(panel, ct)
        assert "the CPU is used" in panel.synthesis.activity.message.text
        assert panel.synthesis.activity.message.styleSheet


def test_maps_are_not_offered_as_inputs(panel):
    ct, acquired = loading.add_phantom(shape=(4, 128, 112)), loading.add_phantom("t2", (4, 128, 112))
    result = synthesize(panel, ct)
    matched = compare(panel, acquired, "aligned").acquired
    selectors = (panel.synthesis.input, panel.register.fixed, panel.register.moving)
    offered = [[selector.nodeFromIndex(index) for index in range(selector.nodeCount())] for selector in selectors]
    assert offered == [[ct, acquired], [ct, acquired, result, matched], [ct, acquired, result, matched]]


def test_the_banner_tells_the_truth_and_links_the_manual(panel):
    assert "can miss findings and invent others" in panel.notice.text and "beside its source" in panel.notice.text
    assert f'href="{HOMEPAGE}"' in panel.notice.text and panel.notice.openExternalLinks
    assert f'set(EXTENSION_HOMEPAGE "{HOMEPAGE}")' in (ROOT / "CMakeLists.txt").read_text()


def test_the_sample_is_one_click_away(host, panel):
    def offline():
        raise OSError("no route")

    def download():
        return [loading.show_loaded(loading.add_phantom(name)) for name in ("ct", "t1", "t2")]

    host.dialogs.answers += [offline, download]
    panel.synthesis.sample.click()
    assert "could not be downloaded: no route" in panel.synthesis.activity.message.text
    panel.synthesis.sample.click()
    assert host.dialogs.shown == ["CTMRBrain"] * 2 and panel.synthesis.input.currentNode().GetName() == "CT"
    assert layers("Red").GetBackgroundVolumeID() == panel.synthesis.input.currentNode().GetID()
    assert not panel.synthesis.sample.widget.visible and not panel.synthesis.activity.message.visible


def test_a_replaced_result_gives_its_memory_back(host, panel):
    ct = loading.add_phantom("ct", (12, 112, 96), (10.0, 2.0, 2.0))
    panel.advanced.expected_error.checked = True
    result = synthesize(panel, ct, "ct-t2")
    images = [vtk.vtkWeakReference() for _ in range(2)]
    images[0].Set(result.GetImageData())
    images[1].Set(result.GetNodeReference(tags.EXPECTED_ERROR).GetImageData())
    assert all(image.Get() for image in images)

    panel.synthesis.output.setCurrentNode(result)
    synthesize(panel, ct, "ct-t2")
    settle(host)

    assert [image.Get() for image in images] == [None, None]
