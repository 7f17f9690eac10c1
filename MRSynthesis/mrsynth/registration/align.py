"""Rigid and affine registration of two scans of one head, from any starting position."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from mrsynth.calibration import Calibration
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice, fault
from mrsynth.core.progress import Progress, silent
from mrsynth.registration.anatomy import MirrorTest, mirror_test
from mrsynth.registration.failures import RegistrationFailed as RegistrationFailed
from mrsynth.registration.failures import TooThin as TooThin
from mrsynth.registration.fitting import Fit, fit, is_enough
from mrsynth.registration.grids import shift
from mrsynth.registration.mutual_information import MutualInformation
from mrsynth.registration.pyramid import ImagePyramid, calibrated

Kind = Literal["rigid", "affine"]
KINDS = get_args(Kind)
MIN_OVERLAP = 0.25  # of the smaller head
MAX_STRETCH = 1.5  # the MNI template is up to 1.3 times as high as an ordinary adult's brain
# The mirror test's score for one head. A CT shows little in the brain, so against an MR all its scores are lower.
LEAST_SCORE, LEAST_CT_TO_MR_SCORE = 0.8, 0.4
BEYOND_STRANGERS = 2.0  # an edge agreement that no two people's brains reach

NO_MATCH, STRANGERS, MIRRORED, UNVERIFIED = "no-match", "other-anatomy", "mirrored", "anatomy-unverified"
MISMATCHES = {
    NO_MATCH: "in no position does the anatomy match",
    STRANGERS: "the anatomy differs as much as two people's does",
    MIRRORED: "the anatomy matches only with left and right exchanged, so one scan seems to be a mirror image",
}
CHECK = "Check that both show the same head"


@dataclass(frozen=True)
class Registration:
    """The best alignment of two scans.

    Attributes:
        transform: From points of the fixed scan to the same anatomy in the moving one, in LPS mm.
        notices: A fault if the scans seem to be of two people, or one seems to be a mirror image.
    """

    transform: sitk.Transform
    notices: tuple[Notice, ...] = ()

    def of_synthetic(self) -> "Registration":
        """As it counts if one scan is synthetic, whose anatomy is often too blurred to be told from a stranger's."""
        if all(notice.code != STRANGERS for notice in self.notices):
            return self
        text = "A synthetic image cannot show whether these are one person's scans. Use the scan that it was made from."
        return Registration(self.transform, (Notice(UNVERIFIED, text),))


def find_registration(
    fixed: sitk.Image | Calibration,
    moving: sitk.Image | Calibration,
    kind: str = "rigid",
    brain: bool = False,
    progress: Progress = silent,
) -> Registration:
    """Lay one scan over another, and check that they show one head. The caller enforces the notices.

    Args:
        fixed: A CT or MR of a head, or its calibration if that is at hand.
        moving: Another scan of that head, lying anywhere.
        kind: "rigid", or "affine", which also finds scale and shear.
        brain: Go by the brain alone. If either scan has no skull, that is done anyway.
        progress: Hears how far the work is.

    Raises:
        RegistrationFailed: They cannot be laid over each other at all.
    """
    if kind not in KINDS:
        raise MRSynthError(f"The kind of registration is {' or '.join(KINDS)}, not '{kind}'.")
    progress(0, "Preparing to register")
    scans = [calibrated(fixed, "fixed"), calibrated(moving, "moving")]
    pyramids = [ImagePyramid(scan, brain or any(scan.stripped for scan in scans)) for scan in scans]
    # The same order whichever is fixed, so that exchanging the two gives exactly the inverse.
    first, second = sorted(pyramids, key=lambda pyramid: (not pyramid.is_ct, pyramid.body.sum()))
    progress(0.3, "Aligning the heads")
    with ThreadPoolExecutor(1) as beside:
        control = beside.submit(fit, first, second.mirrored(), kind)
        found = fit(first, second, kind)
    _check_pose(found)
    progress(0.8, "Comparing the anatomy")
    code = _mismatch(first, second, found, control.result())
    notices = (fault(code, f"Registration is in doubt: {MISMATCHES[code]}. {CHECK}."),) if code else ()
    matrix = found.matrix if first is pyramids[0] else np.linalg.inv(found.matrix)
    return Registration(_transform(matrix, kind), notices)


def _check_pose(found: Fit) -> None:
    advice = f"{CHECK}, or align them by hand and give that transform."
    if found.overlap < MIN_OVERLAP:
        raise RegistrationFailed(f"Registration failed: the volumes barely overlap. {advice}")
    if np.abs(np.log(np.linalg.svd(found.matrix[:3, :3], compute_uv=False))).max() > np.log(MAX_STRETCH):
        raise RegistrationFailed(f"Registration failed: the heads differ too much in size. {advice}")


def _mismatch(first: ImagePyramid, second: ImagePyramid, found: Fit, control: Fit) -> str:
    """The code for why the two are not one head, if any. `control` aligns `first` with the mirror image of `second`."""
    brain = _test_brain(first, second, found, control)
    least = LEAST_SCORE if first.is_ct == second.is_ct else LEAST_CT_TO_MR_SCORE
    if control.credible and brain.score <= -least:
        return MIRRORED
    if not found.credible:
        return NO_MATCH
    if brain.score >= least or brain.direct >= BEYOND_STRANGERS or not brain.can_tell:
        return ""
    # A cone-beam CT, or one that was saved in a bone window, shows nothing in the brain. There the skull must tell.
    if first.is_ct and not found.by_soft_tissue:
        samples = first.draw(first.fine, first.around_body(1), 30_000, parts=1)
        poses = (one.matrix @ shift(first.centre) for one in (found, control))
        head = mirror_test(samples, *zip((second.fine, second.mirrored().fine), poses, strict=True))
        if abs(head.score) >= LEAST_SCORE:
            return MIRRORED if head.score < 0 else ""
    return STRANGERS


def _test_brain(first: ImagePyramid, second: ImagePyramid, found: Fit, control: Fit) -> MirrorTest:
    """Compare the brains, each after a last rigid adjustment to the brain alone."""
    brain = first.soft_tissue(second, found.matrix) if first.is_ct else first.interior()
    if first.is_ct and not is_enough(brain):
        return MirrorTest()
    samples = first.draw(first.fine, brain, 30_000, parts=3)
    adjusted = []
    for grid, matrix in ((second.fine, found.matrix), (second.mirrored().fine, control.matrix)):
        poses = MutualInformation(samples, grid, bins=20).climb((matrix @ shift(first.centre))[None], 12, reach_mm=2)
        adjusted.append((grid, poses[0]))
    return mirror_test(samples, *adjusted)


def _transform(matrix: np.ndarray, kind: str) -> sitk.Transform:
    transform = sitk.VersorRigid3DTransform() if kind == "rigid" else sitk.AffineTransform(3)
    # ITK demands a rotation that is orthogonal to ten decimals.
    linear = Rotation.from_matrix(matrix[:3, :3]).as_matrix() if kind == "rigid" else matrix[:3, :3]
    transform.SetMatrix(linear.ravel().tolist())
    transform.SetTranslation(matrix[:3, 3].tolist())
    return transform
