"""Between Slicer's volumes and the worker's images, every voxel keeps its value and its place."""

import numpy as np
import SimpleITK as sitk
import slicer
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from vtk.util.numpy_support import vtk_to_numpy

from mrsynth.outputs.scratch import scratch_folder
from mrsynth.volumes.regrid import SNAP
from mrsynth.worker import images
from MRSynthesisLib.scene import transfer
from Testing.host import loading

shapes = st.tuples(*[st.integers(1, 6)] * 3)
seeds = st.integers(0, 2**32 - 1)


def run(steps):
    """The result of steps that ask nothing of the worker, and how often they let the event loop turn."""
    turns = 0
    try:
        while next(steps) is None:
            turns += 1
    except StopIteration as end:
        return end.value, turns


def any_affine(random):
    """Turned, sheared, unevenly scaled, and mirrored half of the time."""
    matrix = np.eye(4)
    shear = np.eye(3) + np.triu(random.uniform(-0.5, 0.5, (3, 3)), 1)
    matrix[:3, :3] = (
        Rotation.random(rng=random).as_matrix() @ shear * random.uniform(0.4, 6, 3) * random.choice([-1, 1])
    )
    matrix[:3, 3] = random.uniform(-200, 200, 3)
    return matrix


@given(shapes, st.sampled_from(["i1", "u1", "i2", "u2", "i4", "f4", "f8"]), seeds)
def test_there_and_back(shape, dtype, seed):
    random = np.random.default_rng(seed)
    voxels, matrix, parent_matrix = random.uniform(0, 100, shape).astype(dtype), any_affine(random), any_affine(random)
    node = slicer.util.addVolumeFromArray(voxels, matrix)
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(parent, parent_matrix)
    node.SetAndObserveTransformNodeID(parent.GetID())
    with scratch_folder() as folder:
        image = images.load(run(transfer.send_node(node, folder))[0])
        back = run(transfer.receive(images.store(image, folder)))[0]
    last = [length - 1 for length in shape[::-1]]
    ras = parent_matrix @ matrix @ [*last, 1]
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint(last), ras[:3] * (-1, -1, 1), atol=1e-6)
    assert image[last] == voxels[-1, -1, -1]
    np.testing.assert_allclose(back.ijk_to_ras, parent_matrix @ matrix, atol=1e-6)
    np.testing.assert_array_equal(vtk_to_numpy(back.image.GetPointData().GetScalars()), voxels.ravel(), strict=True)


def sent_with_true_heights(steps, slant, bend):
    """Each voxel holds its height above the first slice, as the acquisition transform puts it."""
    heights = np.cumsum([0, *steps])
    voxels, matrix = np.tile(heights[:, None, None], (1, 9, 7)), np.diag([1, 1, np.mean(steps), 1])
    node = slicer.util.addVolumeFromArray(voxels, matrix)
    shifts = np.outer(heights, (0, slant, 1)) - np.outer(np.linspace(0, heights[-1], len(heights)), (0, 0, 1))
    slicer.util.arrayFromGridTransform(loading.add_acquisition_transform(node, shifts))[0, 1, 1, 0] += bend
    with scratch_folder() as folder:
        volume = run(transfer.send_node(node, folder))[0]
        return volume, images.load(volume), heights


uneven_steps = st.lists(st.sampled_from([1.0, 4.0, 7.0]), min_size=2, max_size=8)


@given(uneven_steps, st.floats(-0.1, 0.1))
def test_a_tilted_uneven_series_is_restacked(steps, slant):
    volume, image, heights = sent_with_true_heights(steps, slant, bend=0)
    levels = np.array([image.TransformIndexToPhysicalPoint((0, 0, index))[2] for index in range(image.GetDepth())])
    assert volume.slice_origins and np.abs(levels[[0, -1]] - heights[[0, -1]]).max() <= image.GetSpacing()[2] / 2 + 1e-6
    inside = [image[image.TransformPhysicalPointToIndex((-3, -4 - slant * level, level))] for level in levels]
    np.testing.assert_allclose(inside, levels.clip(0, heights[-1]), atol=SNAP * max(steps) + 1e-4)


@given(uneven_steps, st.floats(-0.5, 0.5))
def test_a_transform_that_bends_slices_is_resampled_away(steps, slant):
    volume, image, heights = sent_with_true_heights(steps, slant, bend=0.3)
    places = np.array([image.TransformIndexToPhysicalPoint((3, 4, index)) for index in range(image.GetDepth())])
    assert volume.lookup
    np.testing.assert_allclose(sitk.GetArrayFromImage(image)[:, 4, 3], places[:, 2], atol=0.02)
    np.testing.assert_allclose(places[:, 1], -4 - slant * places[:, 2], atol=0.02)
    np.testing.assert_allclose(places[[0, -1], 2], heights[[0, -1]], atol=0.02)


def test_a_large_volume_moves_in_slabs(monkeypatch):
    monkeypatch.setattr(transfer, "SLAB_BYTES", 3 * 128 * 112 * 2)
    node = loading.add_phantom(shape=(10, 128, 112))
    with scratch_folder() as folder:
        volume, sent = run(transfer.send_node(node, folder))
        back, received = run(transfer.receive(volume))
    assert sent == received == 4
    np.testing.assert_array_equal(
        vtk_to_numpy(back.image.GetPointData().GetScalars()), slicer.util.arrayFromVolume(node).ravel()
    )
