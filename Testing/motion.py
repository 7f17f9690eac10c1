"""Known rigid motions, as 4 x 4 matrices in LPS mm, for testing and measuring registration."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation


def random_start(seed, degrees=30.0, mm=200.0):
    """A turn and a shift in random directions, each of between half and all of the limit."""
    random = np.random.default_rng(seed)
    turn, shift = (v / np.linalg.norm(v) * random.uniform(0.5, 1) for v in random.normal(size=(2, 3)))
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn * degrees, degrees=True).as_matrix(), shift * mm
    return matrix


def moved(image, matrix):
    """The same voxels, elsewhere."""
    copy = sitk.Image(image)
    copy.SetOrigin(matrix[:3, :3] @ image.GetOrigin() + matrix[:3, 3])
    copy.SetDirection((matrix[:3, :3] @ np.reshape(image.GetDirection(), (3, 3))).ravel())
    return copy


def matrix_of(transform):
    origin, *tips = (np.array(transform.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
    return np.r_[np.c_[np.transpose(tips - origin), origin], [[0, 0, 0, 1]]]


def distance_mm(first, second, image):
    """The mean distance between where two matrices put the points of the head in `image`."""
    voxels = sitk.GetArrayViewFromImage(image)[:, ::4, ::4]
    indices = np.argwhere(voxels > voxels.mean())[:, ::-1] * (4, 4, 1)
    points = indices * image.GetSpacing() @ np.reshape(image.GetDirection(), (3, 3)).T + image.GetOrigin()
    return float(np.linalg.norm((first - second)[:3] @ np.c_[points, np.ones(len(points))].T, axis=0).mean())
