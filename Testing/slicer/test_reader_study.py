"""A whole reader study, through the panel."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import slicer

from mrsynth.core.notices import Notice
from mrsynth.evaluation.study import key_path
from MRSynthesisLib.scene import display, layouts, tags, views
from MRSynthesisLib.scene.placement import matrix_of
from MRSynthesisLib.work.reader_study import trial_nodes
from Testing.host import loading
from Testing.host.user import click, compare, is_in_sight, synthesize
from Testing.support.models import identity_model, phantom_image


def begin(host, panel, folders, detections, ratings):
    panel.study.box.collapsed = False
    panel.study.detections.value, panel.study.ratings.value = detections, ratings
    host.dialogs.answers += folders
    click(panel.study.new, panel.study.activity)
    host.wait_until(lambda: panel.study.trials.trial)


def all_but_the_pixels(panel):
    """What a reader could see of the unknown image and around it."""
    node = slicer.mrmlScene.GetNodeByID(views.layers(1).GetBackgroundVolumeID())
    view = slicer.mrmlScene.GetSingletonNode(layouts.VIEWS[1], "vtkMRMLSliceNode")
    attributes = {name: node.GetAttribute(name) for name in node.GetAttributeNames()}
    voxels = slicer.util.arrayFromVolume(node)
    assert voxels.max() > 100 and voxels[0, 0, 0] == 0
    appearance = display.window_of(node), view.GetLayoutLabel(), view.GetFieldOfView()[:2], voxels.shape, voxels.dtype
    return repr((node.GetName(), attributes, matrix_of(node), appearance))


def test_a_whole_study_with_a_pause(host, panel, user_models, tmp_path):
    identity_model(user_models / "rival.safetensors", pixel_mm=2.4)
    panel.list_models()
    assert "Compare a result" in panel.study.new.widget.toolTip
    ct, folder, trials = loading.add_phantom(), tmp_path / "study é", panel.study.trials
    for model in ("rival", "tiny"):
        synthesize(panel, ct, model)
    compare(panel, loading.add_phantom("t2"), "aligned")
    panel.result.restore.click()
    layout = layouts.current()
    folder.mkdir(0o750)
    chosen = folder.stat()
    begin(host, panel, [folder], detections=8, ratings=2)
    assert (folder.stat().st_ino, folder.stat().st_mode) == (chosen.st_ino, chosen.st_mode)
    key = [trial["model"] for trial in json.loads(key_path(folder).read_text())["trials"]]
    assert str(key_path(folder)) in panel.study.activity.message.text and not (folder / "key.json").exists()
    assert set(key[:8]) == {None, "rival", "tiny"}

    looks = set()
    for number, model in enumerate(key[:8], 1):
        host.wait_until(lambda: trials.trial)
        assert trials.question.text.startswith(f"Trial {number} of 10") and not trials.next.widget.visible
        looks.add(all_but_the_pixels(panel))
        right = number > 2
        (trials.acquired if (model is None) == right else trials.synthetic).click()
        assert not trials.acquired.widget.enabled and not panel.study.activity.message.text
        if number == 3:
            host.wait_until(lambda: trials.trial)
            trials.pause.click()
            assert not trial_nodes() and layouts.current() == layout and not panel.study.activity.message.visible
            host.dialogs.answers.append(folder)
            panel.study.open.click()
    assert len(looks) == 1

    for score in ("7", "9"):
        host.wait_until(lambda: trials.trial)
        assert layouts.current() == layouts.TRIPLE and trials.next.widget.toolTip == "Give an overall rating."
        controls = (trials.question, trials.scores["overall"], trials.next.widget)
        host.wait_until(lambda controls=controls: all(map(is_in_sight, controls)), seconds=10)
        assert [node.GetName() for node in trial_nodes()] == ["Source", "Acquired", "SYNTHETIC"]
        for structure in ("ventricle", "overall"):
            trials.scores[structure].currentIndex = trials.scores[structure].findData(score)
        trials.next.click()
    assert "reader 1: 75% of 8 right (95 % interval 41% to 93%)" in panel.study.activity.message.text
    table = slicer.util.getNode("Reader study summary")
    means = slicer.util.arrayFromTableColumn(table, "Mean")
    assert sorted(means[-4:]) == [7, 7, 9, 9] and (folder / "summary.csv").exists()
    assert not trial_nodes() and layouts.current() == layout and panel.study.new.widget.visible


def test_a_study_of_a_dataset_survives_a_closed_scene(host, panel, warm_worker, tmp_path):
    (subject := tmp_path / "dataset" / "one").mkdir(parents=True)
    for contrast in ("ct", "t2"):
        sitk.WriteImage(phantom_image(contrast), subject / f"{contrast}.nrrd")
    section = panel.study
    section.cases.currentIndex = section.cases.findData("dataset")
    assert section.new.widget.toolTip == "Choose at least one model."
    section.models.item(section.models.count - 1).setSelected(True)
    begin(host, panel, [subject.parent, tmp_path / "study"], detections=4, ratings=0)
    section.trials.synthetic.click()
    host.wait_until(lambda: section.trials.trial)
    second = slicer.util.arrayFromVolume(trial_nodes()[1]).copy()

    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert not [name for name in zipfile.ZipFile(tmp_path / "scene.mrb").namelist() if name.endswith(".nrrd")]
    slicer.mrmlScene.Clear(0)
    host.wait_until(lambda: section.open.widget.visible)
    host.dialogs.answers += [tmp_path, tmp_path / "study"]
    section.open.click()
    assert "is not a reader study" in section.activity.message.text
    section.open.click()
    host.wait_until(lambda: section.trials.trial)
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(trial_nodes()[1]), second)

    key_path(tmp_path / "study").unlink()  # as on a reader's computer
    for _ in range(3):
        host.wait_until(lambda: section.trials.trial)
        section.trials.acquired.click()
    assert "Thank you" in section.activity.message.text and not (tmp_path / "study/summary.csv").exists()


def test_no_result_is_named_above_a_blind_trial(host, panel, tmp_path):
    result = synthesize(panel, loading.add_phantom())
    tags.mark(result, replace(tags.provenance(result), warnings=(Notice("metal", "There is metal."),)))
    compare(panel, loading.add_phantom("t2"), "aligned")
    (folder := tmp_path / "study").mkdir()
    begin(host, panel, [folder], detections=2, ratings=0)
    assert not panel.result.warnings.visible
    panel.study.trials.pause.click()
    assert panel.result.warnings.visible and "SYNTHETIC" in panel.result.warnings.text
