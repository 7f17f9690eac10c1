"""`segment`, with the bundled models on a drawn head."""

import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import mrsynth
from mrsynth import MRSynthError, Synthesizer
from mrsynth.core.structures import DENSE, LABEL_NAMES, LATERAL, LUCENT, STRUCTURES
from mrsynth.models.catalogue import BUNDLED_ANATOMY
from mrsynth.models.description import read_info
from mrsynth.volumes.files import read_provenance
from Testing.support.models import phantom_image, with_voxels
from Testing.support.synthesis_cases import head, save

array = sitk.GetArrayFromImage
SHAPE, SPACING = (28, 144, 120), (6.0, 1.5, 1.5)
Z, Y, X = (np.indices(SHAPE).T * SPACING - (np.array(SHAPE) - 1) / 2 * SPACING).T


@pytest.fixture(scope="module")
def synthesizer():
    return Synthesizer(device="cpu")


@pytest.fixture(scope="module")
def ct():
    return phantom_image("ct", SHAPE, SPACING)


@pytest.fixture(scope="module")
def whole(ct, synthesizer):
    return mrsynth.segment(ct, model=synthesizer)


def cavity_of(ct):
    parts, _ = ndimage.label(
        (array(ct) > -100) & (array(ct) < 100), np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
    )
    return np.isin(parts, parts[3:-3, SHAPE[1] // 2, SHAPE[2] // 2]) & (parts > 0)


def test_labels_fill_the_skull_and_stay_within_it(ct, whole):
    labels, cavity = array(whole.labels), cavity_of(ct)
    assert labels.dtype == np.uint8
    assert set(np.unique(labels)) <= {0, *LABEL_NAMES}
    assert (labels[cavity] > 0).mean() > 0.9
    assert not labels[~ndimage.binary_dilation(cavity, iterations=3)].any()
    assert not labels[-2:].any()  # the top of the skull, and the scalp over it
    assert whole.volumes["intracranial"] == pytest.approx(cavity.sum() * np.prod(SPACING) / 1000, rel=0.1)
    assert not whole.is_partial


def test_left_is_the_patients_left_however_the_scan_is_stored(ct, whole, synthesizer):
    labels = array(whole.labels)
    left, right = (np.isin(labels, [one.numbers[side] for one in STRUCTURES if one.numbers[1:]]) for side in (0, 1))
    assert (X[left] > -8).mean() > 0.99  # in LPS, x runs to the left
    assert (X[right] < 8).mean() > 0.99
    part = ct[:, :, 12:17]
    plain, turned = (mrsynth.segment(one, model=synthesizer).labels for one in (part, sitk.DICOMOrient(part, "RAI")))
    assert (array(sitk.DICOMOrient(turned, "LPS")) == array(plain)).mean() > 0.99


def test_the_ventricles_are_found_and_findings_are_not_anatomy(ct, whole, synthesizer):
    ventricles = (array(ct) < 17) & (np.abs(X) < 22) & (np.abs(Y) < 36) & (np.abs(Z - 6) < 16)
    assert np.isin(array(whole.labels)[ventricles], LATERAL.numbers).mean() > 0.7
    hu = array(ct)
    clot, lucency = (np.sqrt((X - x) ** 2 + (Y - 25) ** 2 + (Z - 15) ** 2) < 15 for x in (38, -36))
    hu[clot], hu[lucency] = hu[clot] // 4 + 60, hu[lucency] // 4 + 11
    found = mrsynth.segment(with_voxels(ct, hu), model=synthesizer)
    assert (array(found.labels)[clot] == DENSE.numbers[0]).mean() > 0.8
    assert (array(found.labels)[lucency] == LUCENT.numbers[1]).mean() > 0.6
    assert found.volumes["left possible dense tissue"] == pytest.approx(14.1, rel=0.25)
    assert found.volumes["brain"] < whole.volumes["brain"] - 15


@pytest.mark.parametrize("part", [np.s_[:, :, 14:15], np.s_[:, :, 22:], np.s_[:90, :, :]])
def test_a_part_of_the_brain_is_labelled_and_marked_as_partial(ct, synthesizer, part):
    found = mrsynth.segment(ct[part], model=synthesizer, allow="orientation")  # cut, the phantom is lopsided
    assert found.is_partial
    assert found.labels.GetSize() == ct[part].GetSize()
    assert (array(found.labels)[cavity_of(ct)[part[::-1]]] > 0).mean() > 0.85


def test_volumes_are_the_counts_at_1_mm_and_one_pass_gives_the_same(ct, synthesizer):
    part = ct[:, :, 13:16]
    results = mrsynth.synthesize(part, model=synthesizer, target="all", spacing=1, labels=True)
    found = results["flair"].segmentation
    assert found.labels.GetSize() == results["t1"].image.GetSize()
    assert found.volumes == mrsynth.segment(part, model=synthesizer).volumes
    counts = np.bincount(array(found.labels).ravel(), minlength=256)
    for number, name in LABEL_NAMES.items():
        assert found.volumes[name] == pytest.approx(counts[number] / 1000, abs=0.006)


def test_a_written_map_is_marked_and_needs_no_torch(tmp_path):
    scan, output = save(tmp_path / "ct.nii.gz", head()[:, :, 2:4]), tmp_path / "labels.nii.gz"
    script = "import sys, mrsynth; mrsynth.segment(*sys.argv[1:], device='cpu'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, scan, output], check=True)
    mark = read_provenance(output)
    assert (mark.kind, mark.identity) == ("labels", read_info(BUNDLED_ANATOMY).identity)
    assert "partial-brain" in [warning.code for warning in mark.warnings]


def test_what_cannot_be_labelled_is_refused(model):
    with pytest.raises(MRSynthError, match="Labels need the bundled CT model"):
        mrsynth.segment(head(), model=model)
    with pytest.raises(MRSynthError, match="no anatomy model"):
        mrsynth.segment(head(), anatomy_model=model)
    with pytest.raises(MRSynthError, match="makes no images"):
        mrsynth.synthesize(head(), model=BUNDLED_ANATOMY)
    with pytest.raises(mrsynth.FailedCheck):
        mrsynth.segment(head(contrast="t2"))


def test_the_bundled_model_is_small_and_says_how_it_learnt():
    card = read_info(BUNDLED_ANATOMY).description.card
    assert BUNDLED_ANATOMY.stat().st_size < 10e6
    assert "simulat" in card.training_data
    assert "no expert's outlines" in card.accuracy
