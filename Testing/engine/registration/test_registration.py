import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage

import mrsynth
from mrsynth.calibration import calibrate
from mrsynth.cli import main
from mrsynth.core.notices import FailedCheck, enforce
from mrsynth.outputs import Occupied
from mrsynth.registration.align import Registration, RegistrationFailed, find_registration
from mrsynth.registration.grids import Grid, Samples
from mrsynth.registration.mutual_information import MutualInformation, motions
from mrsynth.registration.register import read_transform
from mrsynth.registration.resampling import movement_mm, registered, same_grid
from mrsynth.volumes.files import read_scan, read_volume, write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from Testing.support.dicom_series import write_series
from Testing.support.file_limit import little_room
from Testing.support.models import phantom_image
from Testing.support.motion import distance_mm, matrix_of, mirrored, moved, person, random_start

# A phantom's slices are planes with no thickness, so two sparse stacks alias against each other.
THIN = (58, 128, 112), (2.5, 1.8, 1.8)


@pytest.fixture(scope="module")
def ct():
    return phantom_image("ct", (36, 128, 112), (4.0, 1.8, 1.8))


@pytest.fixture(scope="module")
def t2():
    return phantom_image("t2", (27, 150, 130), (5.5, 1.5, 1.5))


def like(image, voxels):
    result = sitk.GetImageFromArray(voxels)
    result.CopyInformation(image)
    return result


def align(*scans, **options):
    found = find_registration(*scans, **options)
    enforce(found.notices)
    return found.transform


def error_mm(fixed, moving, start, **options):
    return distance_mm(matrix_of(align(fixed, moved(moving, start), **options)), start, fixed)


@pytest.mark.parametrize(("seed", "degrees"), [(0, 30), (3, 180)])
def test_far_starts_end_at_the_truth(ct, t2, seed, degrees):
    assert error_mm(ct, t2, random_start(seed, degrees)) < 0.5


def test_a_head_turned_within_its_grid_is_found(ct, t2):
    start = random_start(4, mm=20)
    upright = phantom_image("t2", (70, 120, 120), (3.0, 2.0, 2.0))
    assert distance_mm(matrix_of(align(ct, sitk.Resample(moved(t2, start), upright))), start, ct) < 0.5


@pytest.mark.parametrize("half", [np.s_[:, :, 13:], np.s_[:, :, :14], np.s_[:65]])
def test_half_a_head_is_enough(ct, t2, half):
    assert error_mm(ct, t2[half], random_start(5)) < 1


def test_blank_slices_are_not_taken_for_air(ct, t2):
    voxels = sitk.GetArrayFromImage(t2)
    voxels[:12] = 0
    assert error_mm(ct, like(t2, voxels), random_start(6)) < 1


def test_holder_padding_and_a_missing_scalp_do_not_mislead(ct, t2):
    voxels = sitk.GetArrayFromImage(ct)
    voxels[~np.stack([ndimage.binary_fill_holes(plane > 500) for plane in voxels])] = -1000
    voxels[:, -6:-4], voxels[:, 60:, 3:5], voxels[:, :8, :8] = 400, 400, -3000
    assert error_mm(like(ct, voxels), t2, random_start(7)) < 0.5


def test_mr_to_mr_in_any_storage_order_and_unit(t2):
    t1 = sitk.DICOMOrient(sitk.Cast(phantom_image("t1", *THIN), sitk.sitkFloat64) * 1e-4, "PIR")
    assert error_mm(t2, t1, random_start(8)) < 0.5


def test_a_sheared_grid_is_honoured(ct, t2):
    tilted = sitk.Image(ct)
    tilted.SetDirection([1, 0, 0, 0, np.cos(0.3), 0, 0, -np.sin(0.3), 1])
    assert error_mm(sitk.Resample(ct, tilted, defaultPixelValue=-1000), t2, random_start(9)) < 0.5


def test_the_brain_can_drive_it_when_the_scalp_has_moved(t2):
    t1 = phantom_image("t1", (27, 150, 130), (5.5, 1.5, 1.5))
    voxels, brain = sitk.GetArrayFromImage(t1), sitk.GetArrayFromImage(calibrate(t2).brain_mask())
    voxels = np.where(ndimage.binary_dilation(brain), voxels, np.roll(voxels, 2, axis=1))
    assert error_mm(t2, like(t1, voxels), random_start(10), brain=True) < 0.5


def test_affine_finds_a_wrong_voxel_size(ct, t2):
    stretch = np.diag([1.06, 0.95, 1.0, 1.0])
    wrong = sitk.Image(t2)
    wrong.SetSpacing(stretch[:3, :3] @ t2.GetSpacing())
    wrong.SetOrigin(stretch[:3, :3] @ t2.GetOrigin())
    # CT and MR draw edges in slightly different places, which a free scale follows by up to about 1 %.
    assert (
        distance_mm(matrix_of(align(ct, wrong, "affine")), stretch, ct)
        < 0.8
        < 2.5
        < distance_mm(np.eye(4), stretch, ct)
    )


def test_affine_reaches_a_template_that_is_larger_symmetric_and_without_a_skull():
    head, stretch = person("t1"), np.diag([1.15, 1.2, 1.36, 1.0])
    brain = sitk.GetArrayFromImage(head) * sitk.GetArrayFromImage(calibrate(head).brain_mask()).astype(np.float32)
    template = like(head, brain + brain[:, :, ::-1])
    template.SetSpacing(stretch[:3, :3] @ head.GetSpacing())
    template.SetOrigin(stretch[:3, :3] @ head.GetOrigin())
    assert distance_mm(matrix_of(align(head, template, "affine")), stretch, head) < 1


def test_the_answer_repeats_and_inverts():
    fixed, moving = person("t1"), moved(person("t2"), random_start(11))
    first = matrix_of(align(fixed, moving))
    assert np.array_equal(first, matrix_of(align(fixed, moving)))
    assert np.allclose(first @ matrix_of(align(moving, fixed)), np.eye(4), atol=1e-6)


def test_a_stranger_and_a_mirror_image_are_refused():
    with pytest.raises(FailedCheck, match="two people's"):
        align(person("t1"), person("t2", seed=1))
    with pytest.raises(FailedCheck, match="mirror image"):
        align(person("ct"), moved(mirrored(person("t2")), random_start(13)))


def test_force_gives_a_strangers_best_alignment_and_says_so():
    found = mrsynth.register(person("t1"), moved(person("t2", seed=1), random_start(14)), force=True)
    assert distance_mm(matrix_of(found), random_start(14), person("t1")) < 3
    assert [warning.code for warning in found.warnings] == ["other-anatomy"]


def test_a_head_after_surgery_and_years_is_the_same_head():
    later = sitk.GetArrayFromImage(person("t2"))
    later[ndimage.binary_dilation(later > 1000) & (np.random.default_rng(0).random(later.shape) < 0.3)] = 1150
    later[16:34, 20:45, 12:32] = 1150  # a cavity of 200 ml
    assert error_mm(person("ct"), like(person("t2"), later), random_start(15)) < 1


def test_without_soft_tissue_contrast_the_skull_tells_left_from_right():
    def cone_beam(seed):
        fluid = sitk.GetArrayFromImage(person("t2")) > 1000
        hu = sitk.GetArrayFromImage(person("ct"))
        hu[ndimage.binary_dilation(hu > 500, iterations=2) & fluid] = 1100  # the inner table's own relief
        hu[np.abs(hu) < 100] = 30
        return like(person("ct"), hu + np.random.default_rng(seed).normal(0, 15, hu.shape))

    assert error_mm(cone_beam(0), cone_beam(1), random_start(16)) < 0.5
    with pytest.raises(FailedCheck, match="mirror image"):
        align(cone_beam(0), mirrored(cone_beam(1)))


def test_a_ct_with_an_offset_registers_as_in_hounsfield_units():
    assert error_mm(person("ct") + 1024, person("t2"), random_start(17)) < 0.5


@pytest.mark.parametrize(("fixed", "moving"), [("ct", "stripped t2"), ("stripped ct", "t1")])
def test_stripped_scans_register(fixed, moving):
    hu = sitk.GetArrayFromImage(person("ct"))
    brain = np.stack([ndimage.binary_fill_holes(plane > 500) & (plane < 500) for plane in hu])

    def scan(name):
        image = person(name.split()[-1])
        return like(image, sitk.GetArrayFromImage(image) * brain) if "stripped" in name else image

    assert error_mm(scan(fixed), scan(moving), random_start(18)) < 1


def test_one_scan_is_put_on_anothers_grid():
    t1, t2 = person("t1"), person("t2")
    assert registered(t2, t1, "none")[0] is t2
    result = registered(moved(t2, random_start(19)), t1)[0]
    assert same_grid(result, t1)
    assert np.corrcoef(sitk.GetArrayFromImage(result).ravel(), sitk.GetArrayFromImage(t2).ravel())[0, 1] > 0.98
    assert movement_mm(sitk.TranslationTransform(3, (3, 0, 4)), t1) == pytest.approx(5)


def abdomen():
    random = np.random.default_rng(0)
    _, y, x = np.mgrid[0:200:5, -150:150:3, -190:190:3]
    radius, organs = np.hypot(x / 165, y / 115), ndimage.gaussian_filter(random.normal(size=x.shape), (2, 4, 4))
    inside = np.array([30, 300, 500, 1000])[np.digitize(organs / organs.std(), [-1, 0.3, 1.2])]
    image = sitk.GetImageFromArray(np.select([radius < 0.88, radius < 1], [inside, 900]) + random.rayleigh(12, x.shape))
    image.SetSpacing((3, 3, 5))
    return image


def test_an_abdomen_or_noise_is_a_failure(t2):
    noise = like(t2, np.random.default_rng(0).random(t2.GetSize()[::-1]))
    for contrast, other in (("ct", abdomen()), ("t1", noise)):
        with pytest.raises((RegistrationFailed, FailedCheck), match=r"Registration failed|in doubt|no head"):
            align(person(contrast), other)


def test_impossible_volumes_are_refused_by_cause(ct, t2):
    huge = sitk.Image(t2)
    huge.SetSpacing((1500, 1500, 5500))
    for moving, cause in ((t2[:, :, 12:13], "too thin"), (huge, "voxel size"), (t2 * 0, "no head")):
        with pytest.raises(RegistrationFailed, match=cause):
            align(ct, moving)


@given(st.integers(0, 1000), st.sampled_from(["rigid", "affine"]))
def test_the_gradient_is_that_of_the_information(seed, kind):
    random = np.random.default_rng(seed)
    values = ndimage.gaussian_filter(random.random((20, 20, 20)), 2)
    to_mm = random_start(seed, mm=0) @ np.diag([9.0, 8, 7, 1]) @ np.c_[np.eye(4, 3), [-10, -10, -10, 1]]
    grid = Grid(((values - values.min()) / np.ptp(values)).astype(np.float32), to_mm)
    points = np.r_[random.uniform(-35, 35, (3, 4000)), np.ones((1, 4000))].astype(np.float32)
    (seen,), (slopes,) = grid.interpolate(grid.indices(np.eye(4)[None], points))
    information = MutualInformation(Samples(points, 1 - seen, slopes, (points[0] > 0) * 1), grid, 12, kind)
    pose = random_start(seed, 4, 6)
    nudges = [pose @ linalg.expm(step * motion) for step in (0.05, -0.05) for motion in motions(kind)]
    heights, gradients = information.measure(np.array([pose, *nudges]), np.ones((len(nudges) + 1, 4000), bool))
    assert np.allclose(np.subtract(*heights[1:].reshape(2, -1)) / 0.1, gradients[0], atol=0.03 * abs(gradients).max())


@pytest.mark.parametrize("contrast", ["ct", "t1", "t2"])
def test_the_brain_mask_holds_the_brain_and_no_scalp(contrast):
    hu = sitk.GetArrayFromImage(phantom_image("ct"))
    cavity = np.stack([ndimage.binary_fill_holes(plane > 500) & (plane < 500) for plane in hu])
    mask = sitk.GetArrayFromImage(
        sitk.DICOMOrient(calibrate(sitk.DICOMOrient(phantom_image(contrast), "AIL")).brain_mask())
    )
    assert 2 * (mask & cavity).sum() / (mask.sum() + cavity.sum()) > 0.93
    assert not mask[~ndimage.binary_dilation(cavity | (hu > 500))].any()


def test_the_command_writes_the_transform_and_keeps_the_mark(tmp_path):
    ct, t2 = person("ct"), person("t2")
    start, paths = random_start(12), [str(tmp_path / name) for name in ("ct.nrrd", "t2.nrrd", "t.tfm", "out.nrrd")]
    synthetic = moved(t2, start)
    mark_synthetic(synthetic, Provenance("some", "0", "t2"))
    write_volume(ct, tmp_path / "ct.nrrd")
    write_volume(synthetic, tmp_path / "t2.nrrd")
    assert main(["register", *paths[:2], "-o", paths[2], "--resampled", paths[3]]) == 0
    assert distance_mm(matrix_of(sitk.ReadTransform(paths[2])), start, ct) < 0.5
    lines = (tmp_path / "t.tfm").read_text().splitlines()  # as FreeSurfer and nitransforms need them
    assert (lines[2], lines[-1].partition(":")[0]) == ("Transform: AffineTransform_double_3_3", "FixedParameters")
    result = read_volume(tmp_path / "out.nrrd")
    assert provenance_of(result).model == "some"
    truth = sitk.GetArrayFromImage(sitk.Resample(t2, ct))
    assert np.corrcoef(sitk.GetArrayFromImage(result).ravel(), truth.ravel())[0, 1] > 0.99


def test_a_refusal_writes_nothing(tmp_path):
    inputs = [tmp_path / "ct.nrrd", tmp_path / "stranger.nrrd"]
    for image, path in zip((person("ct"), person("t2", seed=2)), inputs, strict=True):
        write_volume(image, path)
    for output, resampled, cause in (
        ("t.tfm", "out.nrrd", "as two people"),
        ("t.tfm", "ct.nrrd", "also an input"),
        ("t.nii", "out.nrrd", "must end in"),
    ):
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            mrsynth.register(*inputs, tmp_path / output, resampled=tmp_path / resampled)
    assert set(tmp_path.iterdir()) == set(inputs)


def test_a_synthetic_image_that_may_be_a_strangers_only_warns():
    synthetic = sitk.Image(person("t2", seed=2))
    mark_synthetic(synthetic, Provenance("some", "0", "t2"))
    (warning,) = mrsynth.register(person("ct"), synthetic).warnings
    assert warning.code == "anatomy-unverified" and "made from" in warning


@pytest.fixture
def unmoved(monkeypatch):
    """For tests of what `register` does around the alignment."""
    monkeypatch.setattr(
        "mrsynth.registration.register.find_registration", lambda *_: Registration(sitk.VersorRigid3DTransform())
    )


def test_two_patients_dicom_is_refused_unless_allowed(tmp_path, unmoved, capsys):
    values = sitk.GetArrayFromImage(person("ct"))[20:24]
    write_series(tmp_path / "one", values, PatientID="111")
    write_series(tmp_path / "other", values, PatientID="222")
    words = ["register", str(tmp_path / "one"), str(tmp_path / "other"), "-o", str(tmp_path / "t.tfm")]
    assert main([*words, "--allow", "mirrored"]) == 1
    assert capsys.readouterr().err.endswith("patient IDs differ. To go on anyway, add --allow two-patients\n")
    assert main([*words, "--allow", "two-patients", "--resampled", str(tmp_path / "moved.nii")]) == 0
    assert "Warning: Forced" in capsys.readouterr().err
    assert [notice.code for notice in read_scan(tmp_path / "moved.nii").notices] == ["two-patients"]
    (warning,) = mrsynth.register(tmp_path / "one", tmp_path / "other", force=True).warnings
    assert warning.code == "two-patients" and str(tmp_path) not in warning


@pytest.mark.parametrize("suffix", [".tfm", ".h5"])
def test_an_earlier_result_is_replaced_only_when_asked(tmp_path, unmoved, suffix):
    scans, output, resampled = (person("t1"), person("t2")), tmp_path / f"t{suffix}", tmp_path / "t2.nii.gz"
    mrsynth.register(*scans, output, resampled=resampled)
    assert read_transform(output).GetDimension() == 3
    with pytest.raises(Occupied):
        mrsynth.register(*scans, output, resampled=resampled)
    mrsynth.register(*scans, output, resampled=resampled, overwrite=True)
    earlier = output.read_bytes()
    with little_room(100), pytest.raises(mrsynth.MRSynthError, match=r"Cannot write .*: File too large"):
        mrsynth.register(*scans, output, overwrite=True)
    assert output.read_bytes() == earlier


def test_a_wrong_type_is_named():
    with pytest.raises(TypeError, match="`moving` must be a path or a SimpleITK image, not ndarray"):
        mrsynth.register(person("t1"), np.zeros((9, 9, 9)))
