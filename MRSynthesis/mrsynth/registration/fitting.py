"""The best alignment of two heads: a search, the whole head, and for CT against MR the soft tissue."""

from dataclasses import dataclass

import numpy as np

from mrsynth.registration.anatomy import edge_agreement
from mrsynth.registration.grids import Grid, shift
from mrsynth.registration.mutual_information import MutualInformation, pose_distance_mm
from mrsynth.registration.pyramid import ImagePyramid
from mrsynth.registration.search import best_poses, search

MAX_ROUNDS, SETTLED_MM = 4, 0.1
MIN_SOFT_MM3 = 100_000
MAX_CORRECTION_MM = 10.0
SAME_SIZE = 0.08  # a rigid search finds a head that is this much larger or smaller

# Edge agreement, in multiples of chance. What is not a head stays under 1.2. A skull upside down can reach 1.75
# against an MR, so there the brain must agree as well: it gives 1.17 or more when aligned, and about 1.03 when not.
LEAST_AGREEMENT = 1.5
LEAST_WITH_BRAIN, LEAST_IN_BRAIN, LEAST_BY_SKULL_ALONE = 1.3, 1.14, 1.85


@dataclass(frozen=True)
class Fit:
    """The best alignment that was found, which need not be a good one."""

    matrix: np.ndarray  # 4 x 4, from LPS mm in the first scan to LPS mm in the second
    overlap: float  # the share of the smaller head that lies within the other scan
    credible: bool  # the edges agree as those of two aligned heads do
    by_soft_tissue: bool = False


def fit(first: ImagePyramid, second: ImagePyramid, kind: str) -> Fit:
    """Align two heads by a "rigid" or an "affine" `kind` of motion. Of a CT and an MR, the CT comes first."""
    # Points are drawn from the scan that shows less, so that most of them fall inside the other.
    sampled, other = sorted((first, second), key=lambda pyramid: pyramid.body.sum())
    matrix, overlap, agreement = _by_whole_body(sampled, other, kind)
    if sampled is second:
        matrix = np.linalg.inv(matrix)
    if first.is_ct == second.is_ct:
        return Fit(matrix, overlap, agreement >= LEAST_AGREEMENT)
    refined = _by_soft_tissue(first, second, matrix, kind)
    if refined is None:
        return Fit(matrix, overlap, agreement >= LEAST_BY_SKULL_ALONE)
    return Fit(refined, overlap, agreement >= LEAST_WITH_BRAIN, by_soft_tissue=True)


def _by_whole_body(sampled: ImagePyramid, other: ImagePyramid, kind: str) -> tuple[np.ndarray, float, float]:
    """The matrix from the sampled scan's mm to the other's, and the overlap and the edge agreement there."""
    pose = _affine_start(sampled, other) if kind == "affine" else search(sampled, other)
    samples = sampled.draw(sampled.fine, sampled.around_body(1), 30_000, parts=2)
    fine = MutualInformation(samples, other.fine, 24, kind)
    pose = _settled(fine, pose, reach_mm=2)
    overlap = float(fine.overlap(pose[None]).mean())
    return pose @ shift(-sampled.centre), overlap, edge_agreement(samples, other.fine, pose)


def _affine_start(sampled: ImagePyramid, other: ImagePyramid) -> np.ndarray:
    """The search is rigid. So heads of unlike size, such as a person's and a template, are also tried at one size."""
    ratio = other.breadth_mm / sampled.breadth_mm
    middle = MutualInformation(
        sampled.draw(sampled.middle, sampled.around_body(2), 8000, 2), other.middle, 12, "affine"
    )
    scalings = [np.diag([scale, scale, scale, 1]) for scale in ((1, ratio) if abs(ratio - 1) > SAME_SIZE else (1,))]
    poses = np.array([_settled(middle, search(sampled.transformed(one), other) @ one, reach_mm=4) for one in scalings])
    return best_poses(middle, poses, 1)[0]


def _by_soft_tissue(ct: ImagePyramid, mr: ImagePyramid, matrix: np.ndarray, kind: str) -> np.ndarray | None:
    """Finish without the skull, where bone blooms on CT and fat is displaced on MR. None if the brains do not match."""
    soft = ct.soft_tissue(mr, matrix)
    if not is_enough(soft):
        return None
    samples, start = ct.draw(ct.fine, soft, 40_000, parts=3), matrix @ shift(ct.centre)
    pose = _settled(MutualInformation(samples, mr.fine, 20, kind), start, reach_mm=2)
    if pose_distance_mm(start, pose) < MAX_CORRECTION_MM and edge_agreement(samples, mr.fine, pose) >= LEAST_IN_BRAIN:
        return pose @ shift(-ct.centre)
    return None


def is_enough(soft: Grid) -> bool:
    """Whether a mask holds enough soft tissue to judge by."""
    return bool(np.count_nonzero(soft.values) * abs(np.linalg.det(soft.to_mm)) >= MIN_SOFT_MM3)


def _settled(information: MutualInformation, pose: np.ndarray, reach_mm: float) -> np.ndarray:
    """Climb again and again, each time over the latest overlap, until the pose stays."""
    for _ in range(MAX_ROUNDS):
        before, pose = pose, information.climb(pose[None], 3 * len(information.motions), reach_mm)[0]
        if pose_distance_mm(before, pose) < SETTLED_MM:
            break
    return pose
