"""The ticks for 1 mm and for anatomy, with the bundled networks on a few slices of the phantom."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

import mrsynth
from mrsynth.core.structures import LABEL_NAMES, STRUCTURES
from MRSynthesisLib.scene import tags, terms
from MRSynthesisLib.scene.placement import matrix_of
from Testing.host import loading
from Testing.host.user import (
    VIEWS,
    compare,
    is_in_sight,
    overlaid,
    pick,
    settle,
    shown,
    slice_node,
    synthesize,
    table_in_view,
)

pytestmark = pytest.mark.usefixtures("warm_worker")


def add(contrast, seed=0):
    """The middle of a head, so its volumes are partial."""
    return loading.add_phantom(contrast, (6, 80, 68), (6.0, 2.7, 2.7), seed)


def with_ticks(panel, source, model="ct-t1", cubes=False, anatomy=True):
    panel.synthesis.cubes.checked, panel.synthesis.anatomy.checked = cubes, anatomy
    return synthesize(panel, source, model)


def drawn_in(segmentation):
    views = slicer.util.getNodesByClass("vtkMRMLSliceNode")
    return {view.GetLayoutName() for view in views if segmentation.GetDisplayNode().GetVisibility(view.GetID())}


def segments(node):
    return [node.GetSegmentation().GetNthSegment(at) for at in range(node.GetSegmentation().GetNumberOfSegments())]


def labels_of(node, like):
    """FreeSurfer's numbers on the grid of the volume `like`, by Slicer's own resampling."""
    labels, ids = np.zeros(slicer.util.arrayFromVolume(like).shape, np.uint8), node.GetSegmentation().GetSegmentIDs()
    numbers = {name: number for number, name in LABEL_NAMES.items()}
    exported = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    slicer.vtkSlicerSegmentationsModuleLogic.ExportSegmentsToLabelmapNode(node, ids, exported, like, 0)
    for index, segment in enumerate(segments(node), 1):
        labels[slicer.util.arrayFromVolume(exported) == index] = numbers[segment.GetName()]
    return labels


def rows(table):
    columns = range(table.GetNumberOfColumns())
    return {
        table.GetCellText(row, 0): [table.GetCellText(row, at) for at in columns][1:]
        for row in range(table.GetNumberOfRows())
    }


@pytest.mark.parametrize("spacing", [None, 1])
def test_image_labels_and_volumes_are_the_commands(host, panel, logic, tmp_path, spacing):
    ct = add("ct")
    host.scene.logics["Volumes"].SaveArchetypeVolume(str(path := tmp_path / "ct.nrrd"), ct)
    expected = mrsynth.synthesize(path, model="ct-t1", spacing=spacing, labels=True)
    result = with_ticks(panel, ct, cubes=bool(spacing))
    found = logic.anatomy_of(result)
    assert result.GetSpacing() == pytest.approx(expected.image.GetSpacing())
    assert matrix_of(result)[:3, 3] * (-1, -1, 1) == pytest.approx(expected.image.GetOrigin(), abs=1e-3)
    np.testing.assert_allclose(slicer.util.arrayFromVolume(result), sitk.GetArrayViewFromImage(expected.image), atol=1)
    labels = sitk.GetArrayFromImage(expected.segmentation.labels)
    assert labels.any() and np.mean(labels_of(found.segmentation, result) != labels) < 1e-4
    assert found.volumes == pytest.approx(expected.segmentation.volumes, abs=0.05)
    assert rows(found.table) == {name: [f"{ml:.1f}"] for name, ml in found.volumes.items()}


def test_it_is_marked_and_survives_a_saved_scene(host, panel, logic, tmp_path):
    result = with_ticks(panel, add("ct"), cubes=True)
    settle(host)
    before, name = logic.anatomy_of(result), result.GetName()
    labels, cells = labels_of(before.segmentation, result), rows(before.table)
    slicer.mrmlScene.WriteToMRB(path := str(tmp_path / "scene.mrb"))
    assert slicer.mrmlScene.ReadFromMRB(path, True)
    settle(host)
    after = logic.anatomy_of(result := slicer.util.getNode(name))
    assert name == "SYNTHETIC T1 at 1 mm from CT" and shown()[1:] == [result] * 3 and table_in_view() is after.table
    assert (after.volumes, after.warnings, rows(after.table)) == (before.volumes, before.warnings, cells)
    np.testing.assert_array_equal(labels_of(after.segmentation, result), labels)
    assert after.segmentation.GetName().startswith("SYNTHETIC") and after.table.GetName().startswith("SYNTHETIC")
    assert after.table.GetColumnName(0) == "Model's estimate, PARTIAL"
    assert "partial" in panel.result.warnings.text and is_in_sight(panel.result.warnings)
    assert panel.synthesis.cubes.checked and panel.synthesis.anatomy.checked and panel.result.anatomy.checked
    assert drawn_in(after.segmentation) == set(VIEWS[1:])
    for segment in segments(after.segmentation):  # these are read from the segmentation's own file
        assert segment.HasTag(tags.MODEL) and "Segmentation category" in segment.GetTerminology()
    cortex = after.segmentation.GetSegmentation().GetSegment("left_cerebral_cortex")
    assert "Cerebral cortex~SCT^7771000^Left" in cortex.GetTerminology() and cortex.GetLabelValue() == 3
    assert np.multiply(cortex.GetColor(), 255) == pytest.approx((128, 174, 128), abs=0.5)


def test_it_is_never_drawn_over_another_head(host, panel, logic):
    first = with_ticks(panel, ct := loading.show_loaded(add("ct")))
    labels = logic.anatomy_of(first).segmentation
    assert drawn_in(labels) == {"Red", "Green", "Yellow", *VIEWS[1:]}
    other = loading.show_loaded(add("ct", seed=1))
    with_ticks(panel, other, "tiny")
    assert not drawn_in(labels) and not panel.synthesis.anatomy.enabled and not panel.result.anatomy.visible
    assert panel.compare.regions.nodeCount() == 0
    loading.show_loaded(ct)
    logic.show_result(first).wait()
    assert drawn_in(labels) == {"Red", "Green", "Yellow", VIEWS[1]}
    panel.result.selector.setCurrentNode(first)
    settle(host)
    panel.result.anatomy.click()
    assert not drawn_in(labels)


def test_a_second_contrast_shares_it_and_compare_scores_each_structure(host, panel, logic):
    first = with_ticks(panel, ct := add("ct"))
    labels = logic.anatomy_of(first).segmentation
    assert logic.anatomy_of(with_ticks(panel, ct, "ct-t2")).segmentation is labels
    panel.compare.regions.setCurrentNode(labels)
    found = compare(panel, add("t2"), "aligned")
    names = [segment.GetName() for segment in segments(labels)]
    assert list(found.figures)[-len(names) :] == names and list(rows(table_in_view())) == list(found.figures)
    assert rows(table_in_view())[names[0]][0] == f"{found.figures[names[0]]['mae']:.1f}"


def test_the_labels_give_way_to_the_expected_error_and_to_a_comparison(host, panel, logic):
    """Slicer blends them over both layers, which changes the colours of a map and hides what is to be compared."""
    labels = logic.anatomy_of(with_ticks(panel, ct := add("ct"), "ct-t2")).segmentation
    settle(host)
    panel.result.overlay.click()
    settle(host)
    assert overlaid(VIEWS[1]) and not drawn_in(labels) and not panel.result.anatomy.checked
    panel.result.overlay.click()
    with_ticks(panel, ct, "ct-t2")
    assert drawn_in(labels) == set(VIEWS[1:])
    compare(panel, add("t2"), "aligned")
    settle(host)
    assert not drawn_in(labels) and not panel.result.anatomy.checked
    panel.result.anatomy.click()
    pick(panel.compare.difference, "absolute")
    settle(host)
    assert drawn_in(labels) == {VIEWS[1]}


def test_three_planes(host, panel):
    def planes():
        normals = (slicer.util.arrayFromVTKMatrix(slice_node(view).GetSliceToRAS())[:3, 2] for view in VIEWS)
        return "".join("SCA"[np.abs(normal).argmax()] for normal in normals)

    result = with_ticks(panel, ct := add("ct"), "tiny", cubes=True, anatomy=False)
    settle(host)
    assert shown() == [ct, result, result, result] and planes() == "AACS"
    scales = [view.GetFieldOfView()[1] / view.GetDimensions()[1] for view in map(slice_node, VIEWS)]
    assert scales == pytest.approx(scales[:1] * 4, rel=0.01)
    pick(panel.result.plane, "Sagittal")
    assert planes() == "SSAC"
    panel.result.show.click()
    settle(host)
    assert shown() == [ct, result, None, None] and planes() == "SSSS"
    panel.result.three_planes.click()
    settle(host)
    assert shown() == [ct, result, result, result] and planes() == "SSAC"


def test_a_late_expected_error_lies_on_the_cubes(host, panel):
    result = with_ticks(panel, add("ct"), "tiny", cubes=True, anatomy=False)
    settle(host)
    panel.result.overlay.click()
    panel.result.activity.job.wait()
    assert overlaid(VIEWS[1]).GetSpacing() == result.GetSpacing() == (1, 1, 1)


def test_every_term_is_a_structures():
    assert set(terms.TERMS) == {one.name for one in STRUCTURES[1:] if not one.name.startswith("possible")}


def test_a_possible_finding_has_a_colour_like_no_other():
    colours = {one.name: np.multiply(terms.colour(one), 255) for one in STRUCTURES[1:]}
    for finding in colours.keys() - terms.TERMS.keys():
        alike = [name for name in colours if np.linalg.norm(colours[name] - colours[finding]) < 100]
        assert alike == [finding]
