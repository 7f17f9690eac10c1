"""Where one head lies in the other scan, to within a millimetre or two, whatever the headers say."""

from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from mrsynth.registration.grids import shift
from mrsynth.registration.mutual_information import MutualInformation, pose_distance_mm
from mrsynth.registration.pyramid import ImagePyramid

SHIFT_MM = 25.0
DISTINCT_MM = 6.0
LIKELY_TURNS = Rotation.from_rotvec(list(product((-25, 0, 25), repeat=3)), degrees=True).as_matrix()
# The cube's 24 turns are those of a header that mislabels its axes.
ANY_TURNS = Rotation.concatenate([Rotation.create_group("O"), Rotation.random(400, 0)]).as_matrix()


def search(sampled: ImagePyramid, other: ImagePyramid) -> np.ndarray:
    """Score several hundred poses, climb from the best few dozen, and return the rigid pose that ends highest."""
    coarse, middle, fine = (
        MutualInformation(sampled.draw(ours, sampled.around_body(margin), points, parts), theirs, bins)
        for ours, theirs, margin, points, parts, bins in (
            (sampled.coarse, other.coarse, 3, 1000, 1, 10),
            (sampled.middle, other.middle, 1, 4000, 2, 12),
            (sampled.fine, other.fine, 1, 10_000, 2, 16),
        )
    )
    as_stored, centred = shift(sampled.centre)[None], _poses(sampled, other, np.eye(3)[None], other.centre[None])
    likely = best_poses(coarse, _poses(sampled, other, LIKELY_TURNS, _places(sampled, other)), 16)
    unlikely = best_poses(coarse, _poses(sampled, other, ANY_TURNS, other.centre[None]), 12)
    poses = np.concatenate([likely, unlikely])
    for _ in range(2):
        poses = coarse.climb(poses, steps=9, reach_mm=14)
    # At the coarse scale the outline rules, and it misleads where one scan lacks the scalp. So the two plain guesses
    # skip that scale, and the detail decides.
    poses = middle.climb(np.concatenate([best_poses(middle, poses, 5), centred, as_stored]), steps=12, reach_mm=5)
    return best_poses(fine, fine.climb(best_poses(fine, poses, 3), steps=12, reach_mm=3), 1)[0]


def _places(sampled: ImagePyramid, other: ImagePyramid) -> np.ndarray:
    """Where the sampled body's centre may lie: the more of the other it lacks along an axis, the further along it."""
    spare = np.abs(np.ptp(other.positions @ other.axes, axis=0) - np.ptp(sampled.positions @ sampled.axes, axis=0))
    counts = np.maximum(np.rint(spare / 2 / SHIFT_MM), (0, 0, 1)).astype(int)
    steps = np.array(list(product(*(range(-count, count + 1) for count in counts))))
    return other.centre + SHIFT_MM * steps @ other.axes.T


def _poses(sampled: ImagePyramid, other: ImagePyramid, turns: np.ndarray, places: np.ndarray) -> np.ndarray:
    poses = np.tile(np.eye(4), (len(turns), len(places), 1, 1))
    poses[..., :3, :3] = (other.axes @ turns @ sampled.axes.T)[:, None]
    poses[..., :3, 3] = places
    return poses.reshape(-1, 4, 4)


def best_poses(information: MutualInformation, poses: np.ndarray, count: int) -> np.ndarray:
    """The highest distinct poses, best first. A small overlap is marked down, since few points agree well by chance."""
    overlap = information.overlap(poses)
    score = information.measure(poses, overlap)[0] * np.sqrt(overlap.mean(axis=1))
    chosen: list[np.ndarray] = []
    for pose in poses[np.argsort(-score, kind="stable")]:
        if len(chosen) < count and all(pose_distance_mm(pose, earlier) > DISTINCT_MM for earlier in chosen):
            chosen.append(pose)
    return np.array(chosen)
