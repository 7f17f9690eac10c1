"""Known rigid motions, as 4 x 4 matrices in LPS mm, and heads that differ as people's do, for testing registration."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mrsynth.testing.phantom import NOISE, TISSUES

PERSON_SHAPE, PERSON_SPACING = (44, 84, 70), (3.5, 2.5, 2.5)  # slices, rows, columns; mm


def person(contrast, seed=0):
    """A head whose skull is everyone's, and whose sulci are its own and differ between left and right."""
    random = np.random.default_rng(seed)
    z, y, x = np.meshgrid(
        *((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(PERSON_SHAPE, PERSON_SPACING, strict=True)), indexing="ij"
    )
    folds = ndimage.gaussian_filter(random.standard_normal(PERSON_SHAPE), 4 / np.array(PERSON_SPACING))
    folds /= folds.std()
    head = np.sqrt((x / (74 + y / 12)) ** 2 + (y / 94) ** 2 + (z / 80) ** 2)  # narrower at the front
    ventricles = np.sqrt(((np.abs(x) - 11) / 7) ** 2 + ((y + 8) / 28) ** 2 + ((z - 10 + y / 4) / 12) ** 2) < 1
    layers = {
        "fluid": ventricles | ((head > 0.45) & (head < 0.85) & (folds > 1)),
        "white": (head < 0.8) & (folds < 0),
        "grey": head < 0.85,
        "bone": head < 0.93,
        "scalp": head < 1,
    }
    values = np.select(list(layers.values()), [TISSUES[name][contrast] for name in layers], TISSUES["air"][contrast])
    noise = NOISE[contrast] * np.random.default_rng([seed, *contrast.encode()]).standard_normal(PERSON_SHAPE)
    image = sitk.GetImageFromArray((values + noise if contrast == "ct" else np.abs(values + noise)).astype(np.int16))
    image.SetSpacing(PERSON_SPACING[::-1])
    image.SetOrigin((x.min(), y.min(), z.min()))
    return image


def mirrored(image):
    """The same grid, with left and right exchanged in the voxels."""
    image = sitk.DICOMOrient(image, "LPS")
    flipped = sitk.GetImageFromArray(sitk.GetArrayFromImage(image)[:, :, ::-1].copy())
    flipped.CopyInformation(image)
    return flipped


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
