from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.calibration import calibrate
from mrsynth.calibration.header import BODY_PART_KEY
from mrsynth.core.contrasts import MR
from mrsynth.core.notices import FailedCheck, enforce
from mrsynth.models.catalogue import find_model, list_models
from mrsynth.synthesis.suitability import best_model, describe_sources, judge_sources
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.testing.phantom import NOISE, TISSUES
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from Testing.support.models import identity_model, phantom_image, with_voxels
from Testing.support.scans import SPACING, brain_of, drawn, image_of, standardised, with_face, with_trunk


def verdict(image, model="ct-t2", **changes):
    return judge_sources([calibrate(image)], replace(find_model(model).description, **changes))


def said(voxels, model="ct-t2", spacing=SPACING):
    found = verdict(image_of(voxels, spacing), model)
    return " ".join(found.faults + found.doubts)


def codes(voxels, model="ct-t2", spacing=SPACING):
    """Those of faults end in an exclamation mark."""
    description = find_model(model).description
    found = judge_sources([calibrate(image_of(voxels, spacing), description.source)], description)
    return [f"{notice.code}!" for notice in found.faults] + [notice.code for notice in found.doubts]


def limb_or_trunk(contrast, radius, fat, bone):
    """A column of muscle within fat and round one bone. The sizes are in mm."""
    distance = np.hypot(*(np.indices((150, 150)) - 75) * SPACING[1])
    values = (900, 50, -100) if contrast == "ct" else (60, 300, 900)
    plane = np.select([distance < bone, distance < radius - fat, distance < radius], values, TISSUES["air"][contrast])
    return plane + NOISE[contrast] * np.random.default_rng(0).standard_normal((12, *plane.shape))


def changed(change, contrast="ct"):
    image = phantom_image(contrast)
    return with_voxels(image, change(sitk.GetArrayFromImage(image)))


def scaled(factor, contrast="ct"):
    image = phantom_image(contrast)
    image.SetSpacing([factor * mm for mm in image.GetSpacing()])
    return image


def synthetic():
    image = phantom_image("t2")
    mark_synthetic(image, Provenance("ct-t2", "0" * 16, "t2"))
    return image


def padded(hu):
    hu[:, :6] = -2000
    return hu


def operated(hu):
    hu[8:18, 30:90, :22] = np.where(hu[8:18, 30:90, :22] > 200, 30, hu[8:18, 30:90, :22])  # bone flap removed
    hu[9:15, 40:70, 25:45] = 5  # cavity
    hu[10:13, 38:44, 30:40] = -1000
    hu[11, 60:63, 50:53] = 3071  # clip
    return hu


@pytest.mark.parametrize(
    ("make", "model", "cause"),
    [
        (lambda: phantom_image("t1"), "ct-t2", "not a CT"),
        (lambda: phantom_image("t2"), "ct-t2", "not a CT"),
        (lambda: phantom_image("t2"), "t1-t2", "Fluid looks bright"),
        (lambda: phantom_image("t1"), "t2-t1", "Fluid looks dark"),
        (lambda: phantom_image("ct"), "t1-t2", "is a CT"),
        (lambda: changed(lambda hu: padded(hu + 1024)), "t1-t2", "is a CT"),
        (lambda: phantom_image("flair"), "t2-t1", "Fluid looks dark"),
        (lambda: changed(lambda hu: (hu.clip(0, 80) * 3).astype(np.uint8)), "ct-t2", "Hounsfield"),
        (lambda: scaled(1 / 0.45), "ct-t2", "voxel size"),
        (lambda: scaled(0.1), "ct-t2", "voxel size"),
        (lambda: scaled(0.001), "ct-t2", "voxel size"),
        (lambda: scaled(10), "ct-t2", "voxel size"),
        (lambda: phantom_image()[56:57], "ct-t2", "sagittal"),
        (synthetic, "t2-t1", "already synthetic"),
    ],
)
def test_a_certainly_wrong_input_is_refused(make, model, cause):
    with pytest.raises(FailedCheck, match=cause):
        enforce(verdict(make(), model).notices)


@pytest.mark.parametrize(
    ("make", "model"),
    [
        (lambda: scaled(0.55), "ct-t2"),  # a newborn
        (lambda: scaled(0.55, "t1"), "t1-t2"),
        (lambda: scaled(1.35), "ct-t2"),  # hydrocephalus
        (lambda: changed(operated), "ct-t2"),
        (lambda: changed(padded), "ct-t2"),
        (lambda: changed(lambda hu: padded(hu + 1024)), "ct-t2"),
        (lambda: changed(lambda hu: np.where(hu < -500, -3024, hu)), "ct-t2"),
        (lambda: phantom_image()[25:-25, 25:-25], "ct-t2"),  # a small field of view
        (lambda: phantom_image()[:, :, 22:23], "ct-t2"),
        (lambda: changed(lambda values: (values - values.mean()) / values.std(), "t1"), "t1-t2"),
    ],
)
def test_an_ordinary_scan_is_not_refused(make, model):
    assert not verdict(make(), model).faults


@pytest.mark.parametrize(
    ("make", "model"),
    [
        (lambda: with_face(drawn("ct")), "ct-t2"),
        (lambda: drawn("ct") - 24, "ct-t2"),
        (lambda: drawn("ct") * brain_of(), "ct-t2"),
        (lambda: np.where(drawn("ct") > 500, 2300, drawn("ct")), "ct-t2"),  # dense bone
        (lambda: drawn("ct")[8:9], "ct-t2"),
        (lambda: drawn("t1") - 1024, "t1-t2"),
        (lambda: drawn("t1") * brain_of(), "t1-t2"),
        (lambda: drawn("t2"), "t2-t1"),
    ],
)
def test_a_fitting_scan_draws_no_warning(make, model):
    assert not said(make(), model)


def test_what_lies_below_the_models_range_is_left_out_and_said():
    body, place = with_trunk(drawn("ct"), "ct", arms=True)

    found = verdict(image_of(body), statistics={"height_mm": [100, 165]})

    assert not found.faults
    assert [doubt.code for doubt in found.doubts] == ["below-head", "beside-head"]
    assert "190 mm below its top is left blank" in found.doubts[0]
    assert np.flatnonzero(found.head.areas)[0] == place[0].start - 3


@pytest.mark.parametrize("factor", [0.25, 0.5, 2, 3])
@pytest.mark.parametrize("contrast", ["ct", "t1"])
def test_a_slice_step_that_the_head_contradicts_is_named_and_costs_no_brain(contrast, factor):
    found = verdict(image_of(drawn(contrast), (factor * SPACING[0], *SPACING[1:])), f"{contrast}-t2")

    assert f"slices {factor * SPACING[0]:g} mm apart" in found.doubts[0]
    assert found.head.areas.all()


@pytest.mark.parametrize(
    ("order", "steps", "cause"),
    [
        ((2, 1, 0), (1, 1), "top to bottom"),
        ((0, 2, 1), (1, 1), "front to back"),
        ((0, 1, 2), (-1, 1), "upside down"),
        ((0, 1, 2), (1, -1), "back to front"),
    ],
)
def test_an_orientation_that_the_head_contradicts_is_named(order, steps, cause):
    hu = with_face(drawn("ct"))[2:]

    assert cause in said(hu.transpose(order)[:: steps[0], :: steps[1]], spacing=[SPACING[axis] for axis in order])


def test_coronal_slices_called_axial_are_named():
    assert "coronal" in said(drawn("ct")[1:-1].transpose(1, 0, 2), spacing=(2.4, 10, 2.4))


def test_proton_density_is_not_taken_for_t2():
    t2 = drawn("t2")

    assert "proton-density" in said(np.minimum(t2, 300 + 0.15 * (t2 - 300)), "t2-t1")


def test_z_scores_in_a_brain_mask_are_named():
    assert "standardised" in said(standardised(drawn("t1"), brain_of()), "t1-t2")


def test_a_stripped_ct_is_not_taken_for_an_mr_unremarked():
    scan = calibrate(image_of(drawn("ct") * brain_of()), MR)

    assert "as it would in a CT" in judge_sources([scan], find_model("t1-t2").description).doubts[0]


def test_a_picture_of_a_ct_is_not_taken_for_an_mr():
    assert "picture of a CT" in said(drawn("ct").clip(0, 80) * 3, "t1-t2")


def test_metal_in_the_brains_slices_is_named_with_them():
    body, place = with_trunk(drawn("ct"), "ct", neck=3, trunk=0)
    body[0, 40:44, 90:94] = 3071  # a filling, below the brain
    body[place][[5, 6, 7, 10], 48, 12] = 3071

    assert "Metal lies in axial slices 9 to 11 and 14 of 19," in said(body)


def test_heavy_streaks_are_named_without_their_metal():
    hu = drawn("ct")
    hu[9, 58:61, 18:66] -= 120

    assert "artefact crosses axial slice 10 of 16," in said(hu)


def test_each_source_is_judged_against_its_own_statistics(tmp_path):
    scans = {contrast: calibrate(image_of(drawn(contrast))) for contrast in ("t1", "t2")}
    statistics = {name: [value, value] for name, value in describe_sources(scans).items()}
    model = find_model(identity_model(tmp_path / "two.safetensors", "t1+t2", "flair", statistics=statistics))

    right, wrong = (judge_sources([scans["t1"], scans[second]], model.description) for second in ("t2", "t1"))

    assert right.faults == right.doubts == ()
    assert [fault.startswith("T2 scan: Fluid looks dark") for fault in wrong.faults] == [True]
    assert best_model(scans["t1"].image, [model]) is None


def test_what_is_unlike_a_head_runs_with_a_warning_that_stays():
    _, rows, _ = np.indices((24, 128, 112))
    layers = np.array([0, 25, 50, 75])[rows // 6 % 4]  # as in a test object
    result = Synthesizer("ct-t2", "cpu")(
        changed(lambda hu: np.where((hu > -100) & (hu < 100), layers + hu % 2, hu))[:, :, 8:15]
    )

    assert "does not look much like" in result.warnings[0]
    assert provenance_of(result.image).warnings == result.warnings


def test_forcing_runs_and_says_so_on_the_result():
    result = Synthesizer("t1-t2", "cpu")(phantom_image("t2")[:, :, 11:13], force=True)

    assert provenance_of(result.image).warnings[0].startswith("Forced: Fluid looks bright")


def test_the_limits_come_from_the_models_own_training_data():
    small = scaled(0.2, "t2")
    statistics = {name: [value, value] for name, value in describe_sources({"t2": calibrate(small)}).items()}

    assert verdict(small, "t2-t1").faults
    assert not verdict(small, "t2-t1", statistics=statistics).faults
    assert verdict(phantom_image("t2"), "t2-t1", statistics=statistics).faults


@pytest.mark.parametrize(("contrast", "name"), [("ct", "ct-t2"), ("t1", "t1-t2"), ("t2", "t2-t1")])
def test_the_fitting_model_is_chosen(contrast, name):
    assert best_model(phantom_image(contrast), list_models()).name == name


@pytest.mark.parametrize("contrast", ["ct", "t1"])
@pytest.mark.parametrize(("radius", "fat", "bone"), [(55, 6, 14), (88, 14, 15), (150, 15, 20), (160, 70, 20)])
def test_a_limb_or_a_trunk_is_refused_as_no_head_and_for_nothing_else(contrast, radius, fat, bone):
    assert codes(limb_or_trunk(contrast, radius, fat, bone), f"{contrast}-t2") == ["no-head!"]


def test_the_headers_body_part_is_believed():
    head, limb = image_of(drawn("ct")), image_of(limb_or_trunk("ct", 88, 14, 15))
    head.SetMetaData(BODY_PART_KEY, "ABDOMEN")
    limb.SetMetaData(BODY_PART_KEY, "HEAD")

    assert [fault.code for fault in verdict(head).faults] == ["no-head"]
    assert verdict(limb).notices == verdict(limb).doubts != ()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda hu: np.round(hu / 3) * 3, []),
        (lambda hu: np.round(hu / 10) * 10, ["rounded"]),
        (lambda hu: np.round(hu / 16) * 16, ["rounded"]),
        (lambda hu: np.round(np.round(hu / 7.8) * 7.8), ["rounded"]),
        (lambda hu: np.round(hu / 12) * 12 + np.eye(*hu.shape[1:]), ["rounded"]),  # with a few other values
        (lambda hu: hu + np.random.default_rng(0).normal(0, 5, hu.shape), []),
        (lambda hu: hu + np.random.default_rng(0).normal(0, 12, hu.shape), ["noise"]),
        (lambda hu: hu + np.random.default_rng(0).normal(0, 60, hu.shape), ["noise"]),
        (lambda hu: hu.clip(0, 80), ["clipped"]),
        (lambda hu: hu.clip(0), ["clipped"]),
        (lambda hu: with_face(hu).clip(-160, 240), ["clipped"]),
        (lambda hu: np.where(hu > 80, 1000, np.where(hu < 0, -1000, hu)), ["clipped"]),
        (lambda hu: np.where(hu > 500, 3071, hu), []),  # bone at a low energy
    ],
)
def test_a_ct_that_cannot_be_trusted_says_why(change, expected):
    hu = drawn("ct")
    hu += (hu > 500) * np.linspace(0, 700, hu.shape[2])  # or the even skull would look clipped

    assert codes(change(hu)) == expected


def test_metal_in_the_brain_is_named_though_bone_reads_as_high():
    hu = np.where(drawn("ct") > 500, 3071, drawn("ct"))
    hu[8, 60:62, 40:42] = 3071

    assert "Metal lies in axial slice 9 of 16," in said(hu)


@pytest.mark.parametrize(("noise", "expected"), [(25, []), (90, ["noise"]), (130, ["noise"])])
def test_a_noisy_mr_says_so(noise, expected):
    real, imaginary = np.random.default_rng(0).normal(0, noise, (2, *drawn("t1").shape))

    assert codes(np.hypot(drawn("t1") + real, imaginary), "t1-t2") == expected


@pytest.mark.parametrize("contrast", ["ct", "t1"])
@pytest.mark.parametrize("columns", [np.s_[:42], np.s_[42:], np.s_[30:]])
def test_one_side_of_a_head_is_named_as_that(contrast, columns):
    assert codes(drawn(contrast)[4:, :, columns], f"{contrast}-t2") == ["one-side"]


@pytest.mark.parametrize("degrees", [-30, 5, 20])
@pytest.mark.parametrize("axes", [(0, 2), (1, 2)], ids=["to a shoulder", "turned"])
def test_a_head_that_leans_has_a_right_header(degrees, axes):
    hu = ndimage.zoom(with_face(drawn("ct"))[2:], (2, 0.48, 0.48), order=0)

    leaning = ndimage.rotate(hu, degrees, axes, order=0, cval=-1000)

    assert "orientation" not in " ".join(codes(leaning, spacing=(5, 5, 5)))


@pytest.mark.parametrize("contrast", ["ct", "t1"])
def test_a_babys_head_is_named(contrast):
    assert "baby" in said(drawn(contrast), f"{contrast}-t2", np.multiply(SPACING, 0.65))


@pytest.mark.parametrize("factor", [0.001, 0.02, 1000])
def test_a_slice_step_in_another_unit_is_refused(factor):
    assert codes(drawn("ct"), spacing=(factor * SPACING[0], *SPACING[1:]))[0] == "slice-step!"


def test_an_arm_that_is_cut_beside_the_head_is_named():
    hu = np.pad(drawn("ct"), ((0, 0), (0, 0), (0, 30)), constant_values=-1000)
    hu[4:12, 35:60, 72:110] = 50 + 3 * np.random.default_rng(0).standard_normal((8, 25, 38))

    assert "beside-head" in codes(hu)
