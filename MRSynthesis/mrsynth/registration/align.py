"""Rigid and affine registration of two scans of one head, from any starting position."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from mrsynth.errors import MRSynthError
from mrsynth.progress import Progress, silent
from mrsynth.registration.information import Information
from mrsynth.registration.scan import RegistrationFailed as RegistrationFailed
from mrsynth.registration.scan import Scan
from mrsynth.registration.search import search, shift

KINDS = ("rigid", "affine")
MIN_EDGE_AGREEMENT = 1.5  # times chance. Aligned pairs reach 1.6 to 3, misplaced heads 1.45, other things 1.15
MIN_OVERLAP = 0.25  # of the smaller head
MAX_STRETCH = 1.3
WAY_OUT = "Check that both show the same head, or align them by hand and give that transform."


def align(
    fixed: sitk.Image, moving: sitk.Image, kind: str = "rigid", brain: bool = False, progress: Progress = silent
) -> sitk.Transform:
    """Find the transform from points of `fixed` to the same anatomy in `moving`, in LPS mm.

    With `brain`, only the skull-stripped brain drives it. Raises RegistrationFailed if the result is not credible.
    """
    if kind not in KINDS:
        raise MRSynthError(f"The kind of registration is {' or '.join(KINDS)}, not '{kind}'.")
    progress(0, "Preparing to register")
    scans = [Scan(fixed, "fixed", brain), Scan(moving, "moving", brain)]
    # Points are drawn from the scan that shows less, so that most of them fall inside the other.
    sampled, other = sorted(scans, key=lambda scan: len(scan.positions))
    progress(0.3, "Searching for the head")
    poses = search(sampled, other)[None]
    progress(0.7, "Refining the alignment")
    if kind == "affine":
        poses = Information(sampled.draw(sampled.middle, 8000, margin=2), other.middle, 12, kind).climb(poses, 30, 4)
    fine = Information(sampled.draw(sampled.fine, 30_000, margin=1), other.fine, 24, kind)
    for reach_mm in (2, 1):  # the second round starts from the settled overlap
        poses = fine.climb(poses, 4 * len(fine.motions), reach_mm)
    _check(fine, poses[0])
    matrix = poses[0] @ shift(-sampled.centre)
    return _transform(matrix if sampled is scans[0] else np.linalg.inv(matrix), kind)


def _check(fine: Information, pose: np.ndarray) -> None:
    overlap = fine.overlap(pose[None])[0]
    stretch = np.exp(np.abs(np.log(np.linalg.svd(pose[:3, :3], compute_uv=False))).max())
    if overlap.mean() < MIN_OVERLAP:
        raise RegistrationFailed(f"Registration failed: the volumes barely overlap. {WAY_OUT}")
    if stretch > MAX_STRETCH:
        raise RegistrationFailed(f"Registration failed: it stretches the head {stretch:.1f} times. {WAY_OUT}")
    if not _edge_agreement(fine, pose, overlap) >= MIN_EDGE_AGREEMENT:
        raise RegistrationFailed(f"Registration failed: in no position does the anatomy match. {WAY_OUT}")


def _edge_agreement(fine: Information, pose: np.ndarray, overlap: np.ndarray) -> float:
    """How much more parallel the two scans' edges are than if they were paired at random.

    It is not what was optimised, so a search cannot reach it by chance, and it holds for any two contrasts.
    """
    _, slopes = fine.grid.interpolate(fine.grid.indices(pose[None], fine.points))
    edges = []
    for slope in (fine.samples.slopes, (np.linalg.inv(fine.grid.to_mm) @ pose)[:3, :3].T @ slopes[0]):
        strength = (slope[:, overlap] ** 2).sum(axis=0)
        edges.append(slope[:, overlap] / np.sqrt(strength + np.median(strength) + 1e-9))
    ours, theirs = edges
    by_chance = np.trace((ours @ ours.T) @ (theirs @ theirs.T)) / overlap.sum()
    return float(((ours * theirs).sum(axis=0) ** 2).sum() / (by_chance + 1e-9))


def _transform(matrix: np.ndarray, kind: str) -> sitk.Transform:
    transform = sitk.VersorRigid3DTransform() if kind == "rigid" else sitk.AffineTransform(3)
    # ITK demands a rotation that is orthogonal to ten decimals.
    linear = Rotation.from_matrix(matrix[:3, :3]).as_matrix() if kind == "rigid" else matrix[:3, :3]
    transform.SetMatrix(linear.ravel().tolist())
    transform.SetTranslation(matrix[:3, 3].tolist())
    return transform
