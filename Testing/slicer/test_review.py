"""Register, Compare and the cycle check, through the panel."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from scipy.spatial.transform import Rotation
from slicer.util import arrayFromTableColumn, arrayFromVolume

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import FailedCheck
from MRSynthesisLib.scene import display, layouts, tags, views
from MRSynthesisLib.scene.placement import Placement, matrix_of
from Testing.host import loading
from Testing.host.user import click, compare, pick, synthesize
from Testing.support.dicom_series import write_series
from Testing.support.models import identity_model
from Testing.support.motion import person

SHAPE, SPACING = (48, 128, 112), (3.0, 1.8, 1.8)
MOVE = np.eye(4)
MOVE[:3] = np.column_stack([Rotation.from_euler("xyz", [8, -5, 12], degrees=True).as_matrix(), [25, -40, 15]])


def add(contrast, move=None, **options):
    node = loading.add_phantom(contrast, SHAPE, SPACING, **options)
    if move is not None:
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(move @ matrix_of(node)))
    return node


def transform_node(matrix):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(node, matrix)
    return node


def squeeze_unevenly(node):
    """Store a volume as Slicer stores a tilted, uneven series: wrong by its matrix, right under its transform."""
    kept = [*range(0, 24), *range(24, 48, 2)]
    world = Placement.of(node).world(np.array([(0, 0, index) for index in kept]))
    slicer.util.updateVolumeFromArray(node, arrayFromVolume(node)[kept])
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(matrix_of(node) @ np.diag([1, 1, 46 / 35, 1])))
    stored = Placement.of(node).world(np.array([(0, 0, index) for index in range(len(kept))]))
    loading.add_acquisition_transform(node, world - stored)


@pytest.fixture
def perfect(panel, user_models):
    """A result that equals the acquired T2 of the same head, made from a source that is that T2."""
    identity_model(user_models / "same.safetensors", "t2-input", "t2", has_reverse=True)
    panel.list_models()
    return lambda source: synthesize(panel, source, "same")


@pytest.mark.parametrize("parent", ["none", "linear", "grid"])
def test_register(panel, parent):
    fixed, moving = add("ct"), add("t2", MOVE if parent != "linear" else None)
    if parent == "linear":
        moving.SetAndObserveTransformNodeID(transform_node(MOVE).GetID())
    if parent == "grid":
        squeeze_unevenly(fixed)
    loading.file_under(moving, "P1", "MR")
    before = matrix_of(moving), moving.GetParentTransformNode(), arrayFromVolume(moving).copy()
    panel.register.fixed.setCurrentNode(fixed)
    panel.register.moving.setCurrentNode(moving)
    found = click(panel.register.button, panel.register.activity)
    points = np.array([[60, 0, 0, 1], [0, 70, 0, 1], [0, 0, 50, 1]]).T
    assert np.abs(slicer.util.arrayFromTransformMatrix(found.transform) @ MOVE @ points - points).max() < 1
    np.testing.assert_equal((matrix_of(moving), arrayFromVolume(moving)), before[::2])
    assert moving.GetParentTransformNode() is before[1] and not tags.provenance(found.volume)
    np.testing.assert_allclose(Placement.of(found.volume).corners(), Placement.of(fixed).corners(), atol=0.01)
    if parent != "grid":
        assert np.corrcoef(arrayFromVolume(found.volume).ravel(), before[2].ravel())[0, 1] > 0.9
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    assert hierarchy.GetItemAttribute(hierarchy.GetItemByDataNode(found.volume), "DICOM.Modality") == "MR"


def test_a_failed_registration_adds_nothing(logic):
    noise = slicer.util.addVolumeFromArray(np.random.default_rng(0).random((40, 60, 60), "f4"), np.diag([3.0, 3, 3, 1]))
    with pytest.raises(MRSynthError, match="shows no head"):
        logic.register(add("ct"), noise).wait()
    assert len(slicer.util.getNodesByClass("vtkMRMLVolumeNode")) == 2


def test_compare(host, panel, perfect):
    source, acquired = add("t2"), add("t2", MOVE)
    arrayFromVolume(acquired)[:] *= 4
    arrayFromVolume(acquired)[20:28, 40:52, 70:80] += 2000  # a lesion that the source does not show
    result = perfect(source)
    found = compare(panel, acquired)
    assert [views.layers(index).GetBackgroundVolumeID() for index in range(4)] == [
        node.GetID() for node in (source, result, found.acquired, found.difference)
    ]
    assert slicer.app.layoutManager().layout == layouts.COMPARISON
    difference = arrayFromVolume(found.difference)
    assert difference.dtype == np.float32 and difference[22:26, 43:49, 72:78].mean() < -50
    assert found.head["mae"] < 15 and f"MAE {found.head['mae']:.1f}" in panel.compare.activity.message.text
    low, high = display.window_of(found.difference)
    assert low == -high and found.difference.GetName().startswith("SYNTHETIC")
    assert [len(host.layout_manager.legends(name)) for name in layouts.VIEWS] == [0, 0, 0, 1]

    assert display.window_of(result) == display.window_of(found.acquired)
    display.set_window(found.acquired, 10, 900)
    assert display.window_of(result) == (10, 900)

    table = found.table
    assert [table.GetCellText(row, 0).split()[0] for row in range(3)] == ["MAE", "PSNR", "SSIM"]
    cells = [table.GetCellText(row, 1) for row in range(table.GetNumberOfRows())]
    assert cells[0] == f"{found.head['mae']:.1f}" and not any("e" in cell for cell in cells)
    legend = host.layout_manager.legends(layouts.VIEWS[3])[0]
    assert legend.GetTitle().endswith("(grey levels)")
    chart = slicer.mrmlScene.GetSingletonNode(layouts.PLOT_VIEW, "vtkMRMLPlotViewNode").GetPlotChartNode()
    series = chart.GetPlotSeriesNode()
    heights = arrayFromTableColumn(series.GetTableNode(), series.GetXColumnName())
    assert chart is found.plot and heights[0] < -60 and heights[-1] > 60

    panel.compare.fade.value = 40
    first = views.layers(0)
    assert (first.GetForegroundVolumeID(), first.GetForegroundOpacity()) == (found.acquired.GetID(), 0.4)
    panel.compare.difference.currentIndex = panel.compare.difference.findData("absolute")
    host.wait_until(lambda: views.layers(3).GetBackgroundVolumeID() != found.difference.GetID())
    absolute = slicer.mrmlScene.GetNodeByID(views.layers(3).GetBackgroundVolumeID())
    np.testing.assert_array_equal(arrayFromVolume(absolute), np.abs(difference))
    assert absolute.GetName().startswith("SYNTHETIC") and len(host.layout_manager.legends(layouts.VIEWS[3])) == 1

    count = slicer.mrmlScene.GetNumberOfNodes()
    compare(panel, acquired)
    assert slicer.mrmlScene.GetNumberOfNodes() == count


@pytest.mark.parametrize("applied", [False, True])
def test_a_given_transform_counts_once(panel, perfect, applied):
    perfect(add("t2"))
    acquired, back = add("t2", MOVE), transform_node(np.linalg.inv(MOVE))
    assert compare(panel, acquired, "aligned").head["mae"] > 25
    acquired.SetAndObserveTransformNodeID(back.GetID() if applied else None)
    panel.compare.transform.setCurrentNode(back)
    assert compare(panel, acquired, "given").head["mae"] < 5


def test_a_source_under_an_acquisition_transform(panel, perfect):
    squeeze_unevenly(source := add("t2"))
    perfect(source)
    honoured = compare(panel, acquired := add("t2"), "aligned").head["mae"]
    source.SetAndObserveTransformNodeID(None)
    perfect(source)
    assert compare(panel, acquired, "aligned").head["mae"] > 2 * honoured


@pytest.mark.parametrize("drawn_on", ["result", "acquired"])
def test_segments_are_measured(host, panel, perfect, drawn_on):
    result, acquired = perfect(add("t2")), add("t2", MOVE)
    lesion = np.zeros(SHAPE, np.uint8)
    lesion[20:28, 40:52, 70:80] = 1
    arrayFromVolume(acquired)[lesion > 0] += 600
    volume = result if drawn_on == "result" else acquired
    labels = slicer.util.addVolumeFromArray(lesion, matrix_of(volume), "=1+1", "vtkMRMLLabelMapVolumeNode")
    segmentation = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    host.scene.logics["Segmentations"].ImportLabelmapToSegmentationNode(labels, segmentation)
    segmentation.GetSegmentation().GetNthSegment(0).SetName("lesion")
    segmentation.GetSegmentation().AddEmptySegment("", "nothing")
    for regions, column in (labels, "mask =1+1"), (segmentation, "segment 1: lesion"):
        panel.compare.regions.setCurrentNode(regions)
        table = compare(panel, acquired).table
        cells = {table.GetCellText(row, 0).split()[0]: row for row in range(table.GetNumberOfRows())}
        at = table.GetColumnIndex(column)
        figures = {name: float(table.GetCellText(cells[name], at).replace(",", "")) for name in ("MAE", "Voxels")}
        assert figures["MAE"] > 80 and figures["Voxels"] == pytest.approx(lesion.sum(), rel=0.1)
    assert "segment 2: nothing' has no voxels" in panel.compare.activity.message.text


def test_a_label_map_on_a_shared_grid_moves_with_the_acquired_scan(panel, perfect):
    perfect(add("t2"))
    acquired, lesion = add("t2"), np.zeros(SHAPE, np.uint8)
    lesion[20:28, 46:52, 70:80] = 1
    arrayFromVolume(acquired)[:] = np.roll(arrayFromVolume(acquired), 6, axis=1) + 600 * (lesion > 0)
    labels = slicer.util.addVolumeFromArray(lesion, matrix_of(acquired), "lesion", "vtkMRMLLabelMapVolumeNode")
    panel.compare.regions.setCurrentNode(labels)
    assert compare(panel, acquired).figures["mask lesion"]["mae"] > 80


@pytest.mark.parametrize(
    ("contrast", "patient", "doubt"), [("t2", "P2", "different patients"), ("t1", "P1", "looks dark")]
)
def test_compare_stops_and_asks(panel, perfect, contrast, patient, doubt):
    source, acquired = add("t2"), add(contrast)
    loading.file_under(source, "P1", "MR")
    loading.file_under(acquired, patient, "MR")
    result, activity = perfect(source), panel.compare.activity
    with pytest.raises(MRSynthError, match=doubt):
        compare(panel, acquired, "aligned")
    assert doubt in activity.message.text and not result.GetNodeReference(tags.DIFFERENCE)
    assert doubt in click(activity.anyway, activity).table.GetDescription()


def test_cycle_check(panel, perfect):
    synthesize(panel, add("ct"))
    assert not panel.compare.cycle.widget.visible
    result = perfect(add("t2", tilt_degrees=15))
    found = click(panel.compare.cycle, panel.compare.activity)
    assert found.head["mae"] < 10 and found.synthetic.GetName().startswith("SYNTHETIC")
    assert result.GetNodeReference(tags.CYCLE) is found.synthetic and views.shows(3, found.difference)
    np.testing.assert_allclose(matrix_of(found.difference), matrix_of(result), atol=1e-9)
    panel.synthesis.output.setCurrentNode(result)
    perfect(panel.synthesis.input.currentNode())
    assert not found.synthetic.GetScene() and not found.difference.GetScene() and not found.table.GetScene()


def test_the_panel_and_the_command_score_alike_by_default(host, panel, perfect, tmp_path):
    """The two scans share a grid and lie a little apart, so whether they are registered shows in the figures."""
    source, acquired = add("t2"), add("t2")
    arrayFromVolume(acquired)[:] = np.roll(arrayFromVolume(acquired), 1, axis=1)
    result = perfect(source)
    panel.compare.acquired.setCurrentNode(acquired)
    ours = click(panel.compare.button, panel.compare.activity)
    for name, node in ("synthetic", result), ("acquired", acquired):
        assert slicer.util.saveNode(node, str(tmp_path / f"{name}.nrrd"), {"useCompression": 0})
    theirs = mrsynth.evaluate(tmp_path / "synthetic.nrrd", tmp_path / "acquired.nrrd")
    assert ours.head["mae"] == pytest.approx(theirs.figures["head"].mae, rel=1e-4)


def test_save_report(host, panel, perfect, tmp_path):
    perfect(source := loading.add_phantom("t2", (10, 72, 60), (10.0, 3.2, 3.2)))
    source.SetName("Jane Doe")
    panel.compare.acquired.setCurrentNode(loading.add_phantom("t2", (10, 72, 60), (10.0, 3.2, 3.2), seed=1))
    pick(panel.compare.alignment, "aligned")
    host.dialogs.answers.append(tmp_path / "report.html")
    found = click(panel.compare.report, panel.compare.activity)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert found.table.GetCellText(0, 1) in page and "invent others" in page and "Jane" not in page
    assert str(tmp_path / "report.html") in panel.compare.activity.message.text


def test_two_people_under_one_patient_id_are_noticed(host, logic, tmp_path):
    """Slicer files both under one patient."""
    nodes = []
    for name in ("One^Person", "Other^Person"):
        write_series(tmp_path / name, np.arange(192, dtype=np.int16).reshape(3, 8, 8), PatientName=name)
        nodes.append(loading.load_dicom(host, tmp_path / name))
    with pytest.raises(FailedCheck, match="their patient names differ"):
        logic.register(*nodes).wait()


def test_a_stranger_is_a_failed_alignment_that_can_be_forced(host, panel, tmp_path):
    for selector, seed in (panel.register.fixed, 0), (panel.register.moving, 1):
        sitk.WriteImage(person("t2", seed), tmp_path / f"{seed}.nrrd")
        selector.setCurrentNode(loading.load_file(host, tmp_path / f"{seed}.nrrd"))
    activity = panel.register.activity
    with pytest.raises(FailedCheck):
        click(panel.register.button, activity)
    assert "anatomy" in activity.message.text and "--force" not in activity.message.text
    assert click(activity.anyway, activity).volume.GetScene() and "anatomy" in activity.message.text
