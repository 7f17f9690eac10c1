"""Models with several targets or sources, and with CT as the target, in the panel."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from slicer.util import arrayFromVolume

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import FailedCheck
from MRSynthesisLib.scene import display, results, tags
from Testing.host import loading
from Testing.host.user import VIEWS, click, overlaid, pick, settle, shown, synthesize, title
from Testing.support.models import identity_model, phantom_image

SHAPE, SPACING = (10, 72, 60), (10.0, 3.2, 3.2)


@pytest.fixture
def add_model(panel, user_models):
    def add(name, *contrasts, **options):
        path = identity_model(user_models / f"{name}.safetensors", *contrasts, size=72, pixel_mm=3.2, **options)
        panel.list_models()
        return path

    return add


def test_one_contrast_of_several(panel, add_model):
    add_model("three", "ct", "t2+t1+flair")
    result = synthesize(panel, loading.add_phantom("ct", SHAPE, SPACING), "three-flair")
    assert (result.GetName(), tags.provenance(result).model) == ("SYNTHETIC FLAIR from CT", "three-flair")
    assert len(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")) == 2 and not panel.result.contrast.visible


def test_all_contrasts_come_from_one_request_and_switch_without_another(host, panel, logic, add_model, monkeypatch):
    add_model("three", "ct", "t2+t1+flair")
    ct, requests, send = loading.add_phantom("ct", SHAPE, SPACING), [], logic.runner.worker.send
    monkeypatch.setattr(logic.runner.worker, "send", lambda request: (requests.append(request), send(request)))
    panel.exit()  # so that no model is suggested
    made = logic.contrasts_of(synthesize(panel, ct, "three-t2/all"))
    settle(host)
    assert list(made) == ["T2", "T1", "FLAIR"] and shown() == [ct, *made.values()]
    assert [title(view).split()[1] for view in VIEWS[1:]] == list(made) and panel.result.contrast.currentData == "all"
    brightest = [arrayFromVolume(node).max() for node in made.values()]
    assert brightest == pytest.approx(brightest[0] / np.arange(1, 4), rel=0.02)  # as the model is built

    panel.result.overlay.click()
    settle(host)
    view = slicer.mrmlScene.GetSingletonNode(VIEWS[0], "vtkMRMLSliceNode")
    view.SetSliceOffset(25)
    for label in ("FLAIR", "T1"):
        pick(panel.result.contrast, label)
        settle(host)
        assert shown() == [ct, made[label], None, None] and panel.result.selector.currentNode() is made[label]
        assert overlaid(VIEWS[1]) is made[label].GetNodeReference(tags.EXPECTED_ERROR) is not None
        assert view.GetSliceOffset() == pytest.approx(25) and panel.result.contrast.currentData == label
    pick(panel.result.contrast, "all")
    settle(host)
    assert shown() == [ct, *made.values()] and [one["arguments"]["uncertainty"] for one in requests] == [False, True]


def test_all_contrasts_after_one_adds_only_the_others(host, panel, logic, add_model):
    add_model("three", "ct", "t2+t1+flair")
    ct = loading.add_phantom("ct", SHAPE, SPACING)
    t2, t1 = (synthesize(panel, ct, f"three-{contrast}") for contrast in ("t2", "t1"))
    arrayFromVolume(t1)[5, 30, 30] = edited = 4321
    made = logic.contrasts_of(synthesize(panel, ct, "three-t2/all"))
    assert made["T2"] is t2 and made["T1"] is not t1 and arrayFromVolume(t1)[5, 30, 30] == edited
    assert len(results.all_results()) == 4


def test_all_contrasts_stay_in_view_when_there_are_earlier_results(host, panel, logic, add_model):
    add_model("three", "ct", "t2+t1+flair")
    for seed in range(2):
        made = logic.contrasts_of(synthesize(panel, loading.add_phantom("ct", SHAPE, SPACING, seed), "three-t2/all"))
        settle(host)
        assert shown()[1:] == list(made.values())


def test_a_suggestion_keeps_the_choice_of_all_contrasts(host, panel, add_model):
    add_model("three", "ct", "t2+t1+flair")
    panel.synthesis.select_model("three-t2/all")
    loading.add_phantom("ct", SHAPE, SPACING)
    settle(host)
    assert panel.synthesis.suggestion.done and panel.synthesis.model.currentData == "three-t2/all"


def test_a_further_source(host, panel, add_model, tmp_path):
    model, nodes = add_model("both", "t1+t2", "flair"), {}
    for contrast in ("t1", "t2"):
        sitk.WriteImage(phantom_image(contrast), tmp_path / f"{contrast}.nrrd")
        nodes[contrast] = loading.load_file(host, tmp_path / f"{contrast}.nrrd")
    selector = panel.synthesis.further.selectors["t2"]
    panel.refresh()
    assert not selector.visible
    with pytest.raises(AssertionError, match="Choose the T2 input"):
        synthesize(panel, nodes["t1"], "both")
    assert selector.visible
    selector.setCurrentNode(nodes["t2"])
    theirs = mrsynth.synthesize(tmp_path / "t1.nrrd", model=model, further={"t2": tmp_path / "t2.nrrd"}).image
    ours = synthesize(panel, nodes["t1"], "both")
    np.testing.assert_allclose(arrayFromVolume(ours), sitk.GetArrayFromImage(theirs), atol=1e-3)
    for patient, node in nodes.items():
        loading.file_under(node, patient, "MR")
    with pytest.raises(FailedCheck, match="different patients"):
        synthesize(panel, nodes["t1"], "both")


def test_a_ct_target_opens_in_a_ct_window_and_exports_as_ct(host, panel, add_model, tmp_path):
    add_model("dose", "t1", "ct", target_scale="ct-hu")
    result = synthesize(panel, loading.add_phantom("t1", SHAPE, SPACING), "dose")
    assert arrayFromVolume(result).min() == -1000 and display.window_of(result) == display.BONE_WINDOW_HU
    assert result.GetName() == "SYNTHETIC CT from T1" and panel.synthesis.button.widget.text == "Synthesize CT"
    host.dialogs.answers.append(tmp_path)
    header = pydicom.dcmread(next(click(panel.result.export_dicom, panel.result.activity).path.iterdir()))
    assert (header.Modality, header.SOPClassUID) == ("CT", pydicom.uid.CTImageStorage)


def test_a_windowed_ct_is_not_passed_off_as_hounsfield_units(panel, logic, add_model, tmp_path):
    add_model("paper", "t1", "ct")
    result = synthesize(panel, loading.add_phantom("t1", SHAPE, SPACING), "paper")
    assert result.GetName().startswith("SYNTHETIC WINDOWED CT") and display.window_of(result)[0] == 0
    with pytest.raises(MRSynthError, match="windowed CT"):
        logic.export(result, tmp_path / "series").wait()
