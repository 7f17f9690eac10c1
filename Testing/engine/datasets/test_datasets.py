"""Finding and pairing scans. No voxels are read, so most files here hold only their own name."""

import cProfile
import os
import pstats
import subprocess
import sys

import pytest

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.find import survey
from Testing.support.dataset_files import find_cases, found, hospital_export, make, pairs_in, scan_names, series


@pytest.mark.parametrize(
    ("name", "modality", "contrast"),
    [
        ("Head 5.0 H31s", "CT", "ct"),
        ("HEAD W/O CONTRAST", "CT", "ct"),
        ("Non-contrast post fossa", "CT", "ct"),
        ("Head 1.0 H70h", "CT", "ct-bone"),
        ("Routine BONEPLUS", "CT", "ct-bone"),
        ("Head +C", "CT", "ct-contrast"),
        ("CTA Circle of Willis", "CT", "ct-angio"),
        ("T1-T2", "CT", "ct"),
        ("T1-T2 spine", "CT", "body"),
        ("t2_tse_tra", "MR", "t2"),
        ("eT2W_TSE", "MR", "t2"),
        ("Ax T2 FLAIR", "MR", "flair"),
        ("t2_tirm_tra_dark-fluid", "MR", "flair"),
        ("t2_fl2d_tra_hemo", "MR", "t2star"),
        ("Ax T2* GRE", "MR", "t2star"),
        ("Ax T1 FLAIR", "MR", "t1"),
        ("MPRAGE pre contrast", "MR", "t1"),
        ("t1_mprage_sag_KM", "MR", "t1ce"),
        ("Ax T1 POST", "MR", "t1ce"),
        ("t1ce", "", "t1ce"),
        ("t1n", "", "t1"),
        ("t2_mask", "", "mask"),
        ("ct_synthetic-t2", "", "derived"),
        ("report", "", ""),
        ("t1_masked", "", "t1"),
        ("t1_brainmask", "", "mask"),
        ("flair_to_t1", "", "flair"),
        ("flair2t1", "", "flair"),
        ("t2-on-ct", "", "t2"),
        ("t2_reg_ct", "", "t2"),
        ("t1_in_t2_space", "", "t1"),
        ("space-T1w T2w", "", "t2"),
        ("reg_t1", "", "t1"),
        ("t2_space_flair_sag", "MR", "flair"),
        ("T1wDividedByT2w", "", "derived"),
        ("Despine_ct", "", "ct"),
    ],
)
def test_names_as_scanners_write_them(name, modality, contrast):
    assert Contrasts("ct", "t2").of(name, modality) == contrast


def test_subject_folders(tmp_path):
    make(tmp_path, "a/ct.nii.gz", "a/T2.NRRD", "a/t1.mha", "a/brain_mask.nii", "a/._ct.nii.gz", "a/notes.txt")
    make(tmp_path, "b/b_ct.nii", "t/t2.nii", "d/t1.nii", "README")
    assert found([tmp_path], tmp_path) == {
        "a": {"ct": "a/ct.nii.gz", "t2": "a/T2.NRRD", "t1": "a/t1.mha"},
        "b": {"ct": "b/b_ct.nii"},
        "t": {"t2": "t/t2.nii"},
    }
    assert list(found([tmp_path / "a"], tmp_path)) == ["a"]
    assert "neither ct nor t2" in survey([tmp_path], "ct", "t2").table()


def test_any_two_contrast_names_and_own_patterns(tmp_path):
    make(tmp_path, "a/fdg.nii", "a/scan_07.nii")
    assert found([tmp_path], tmp_path, "fdg", "uté", patterns={"uté": r"scan_0[67]"}) == {
        "a": {"fdg": "a/fdg.nii", "uté": "a/scan_07.nii"}
    }
    with pytest.raises(MRSynthError, match="not a regular expression"):
        find_cases([tmp_path], "ct", "t2", {"t2": "("})
    with pytest.raises(MRSynthError, match="no usable ct or t2"):
        find_cases([tmp_path], "ct", "t2")


def test_split_folders(tmp_path):
    make(tmp_path, "train/a/ct.nii", "test/b/ct.nii")
    assert {case.name: case.split for case in find_cases([tmp_path], "ct", "t2")} == {"a": "train", "b": "test"}
    make(tmp_path, "test/a/ct.nii.gz", "test/a/2020-01-01/t2.nii")
    with pytest.raises(MRSynthError, match="a is in both"):
        find_cases([tmp_path], "ct", "t2")


def test_bids(tmp_path):
    visits = ["sub-01/ses-a/anat/sub-01_ses-a_", "sub-01/ses-b/anat/sub-01_ses-b_"]
    make(tmp_path, *(visits[0] + end for end in ("T1w.nii.gz", "ce-gad_T1w.nii.gz", "T1w.json", "FLAIR.nii.gz")))
    make(tmp_path, visits[1] + "T2w.nii.gz", "derivatives/x/sub-01/anat/sub-01_T2w.nii.gz")
    assert len(find_cases([tmp_path], "t1", "t2")) == 2
    (tmp_path / "sub-01/sub-01_sessions.tsv").write_text(
        "session_id\tacq_time\nses-a\t2020-01-01T10:00:00\nses-b\t2020-01-09T10:00:00\n"
    )
    (case,) = found([tmp_path], tmp_path, "t1", "t2").values()
    assert (case["t1"], case["t2"]) == (visits[0] + "T1w.nii.gz", visits[1] + "T2w.nii.gz")


def test_bids_beside_its_derivatives_and_with_shifted_dates(tmp_path):
    make(tmp_path, "rawdata/sub-1/ses-a/ct/sub-1_ses-a_ct.nii", "rawdata/sub-1/ses-b/anat/sub-1_ses-b_T2w.nii")
    make(tmp_path, "derivatives/tool/sub-1/anat/sub-1_desc-preproc_T2w.nii", *pairs_in("sourcedata/anna", "old/anna"))
    (tmp_path / "rawdata/sub-1/sub-1_sessions.tsv").write_text(
        "session_id\tacq_time\nses-a\t1877-06-15T13:45:30\nses-b\t1877-06-17T09:00:00\nses-c\tn/a\n"
    )
    assert {name: set(scans) for name, scans in found([tmp_path], tmp_path).items()} == {"sub-1": {"ct", "t2"}}


@pytest.mark.parametrize(
    "cases",
    [
        ("BraTS-GLI-00005-100", "BraTS-GLI-00005-101", "BraTS-GLI-00009-100"),
        ("UPENN-GBM-00002_11", "UPENN-GBM-00002_21", "UPENN-GBM-00036_11"),
        ("UCSF-PDGM-0004", "UCSF-PDGM-0004_FU003d", "UCSF-PDGM-0429"),
    ],
)
def test_the_time_points_of_brats_and_its_sources_are_one_patients(tmp_path, cases):
    make(tmp_path, *(f"{case}/{case}-{name}.nii.gz" for case in cases for name in ("t1n", "t1c", "t2w", "seg")))
    first, later, other = find_cases([tmp_path], "t1", "t2")
    assert first.subject == later.subject != other.subject
    assert {scan.path.parent.name for scan in (*later.scans.values(), later.masks["seg"])} == {cases[1]}


def test_an_earlier_brats_is_read_through_its_folders_of_grades(tmp_path):
    cases = {"Brats18_2013_2_1": "HGG", "Brats18_CBICA_AAB_1": "HGG", "Brats18_2013_0_1": "LGG"}
    make(tmp_path, *(f"{grade}/{case}/{case}_{name}.nii" for case, grade in cases.items() for name in ("t1", "t2")))
    assert {name: list(scans) for name, scans in found([tmp_path], tmp_path, "t1", "t2").items()} == {
        case: ["t1", "t2"] for case in cases
    }


def test_a_files_name_outvotes_its_folders_unless_that_adds_to_it(tmp_path):
    make(tmp_path, *(f"a/{name}.nii" for name in ("T1w/T1w_acpc", "T1w/T2w_acpc", "T1w/T1wDividedByT2w", "t1ce/t1")))
    assert found([tmp_path], tmp_path, "t1", "t2") == {
        "a": {"t1": "a/T1w/T1w_acpc.nii", "t2": "a/T1w/T2w_acpc.nii", "t1ce": "a/t1ce/t1.nii"}
    }


@pytest.mark.parametrize("target", ["t1", "mr"])
def test_synthrad(tmp_path, target):
    for case in ("brain/1BA001", "pelvis/1PA001"):
        make(tmp_path, *(f"Task1/{case}/{name}.nii.gz" for name in ("ct", "mr", "mask")), "Task1/brain/overview/a.png")
    assert found([tmp_path], tmp_path, "ct", target) == {
        "1BA001": {"ct": "Task1/brain/1BA001/ct.nii.gz", target: "Task1/brain/1BA001/mr.nii.gz"}
    }


def test_flat_files_and_folders_named_after_contrasts(tmp_path):
    make(tmp_path, "flat/IXI002-Guys-0828-T1.nii.gz", "flat/IXI002-Guys-0828-T2.nii.gz")
    make(tmp_path, "deep/patient_001/mr_T1/patient_001_mr_T1.mhd", "deep/patient_001/mr_T2/patient_001_mr_T2.mhd")
    cases = find_cases([tmp_path / "flat", tmp_path / "deep"], "t1", "t2")
    assert [case.subject for case in cases if case.has("t1", "t2")] == ["IXI002-Guys-0828", "patient_001"]


def test_nnunet(tmp_path):
    make(tmp_path, *(f"D1/imagesTr/case_0001_000{channel}.nii.gz" for channel in "01"), "D1/imagesTs/b_0000.nii.gz")
    make(tmp_path, "D1/labelsTr/case_0001.nii.gz")
    with pytest.raises(MRSynthError, match=r"nnU-Net, but has no readable dataset\.json"):
        survey([tmp_path], "ct", "t2")
    (tmp_path / "D1/dataset.json").write_text('{"channel_names": {"0": "T2w", "1": "CT"}}')
    for level in ("", "D1"):
        first, second = find_cases([tmp_path / level], "ct", "t2")
        assert (first.subject, first.split, list(first.masks), second.split) == (
            "case_0001",
            "",
            ["segmentation"],
            "test",
        )
    assert found([tmp_path / "D1/imagesTr"], tmp_path)["case_0001"]["ct"] == "D1/imagesTr/case_0001_0001.nii.gz"


def test_loops_and_lattices_of_links_end(tmp_path):
    make(tmp_path, *pairs_in("scans/anna"))
    for name, target in {"train": ".", "test": "..", "self": "self", "anna/up": ".."}.items():
        (tmp_path / "scans" / name).symlink_to(target)
    for level in range(30):  # 2**30 ways down
        (tmp_path / f"level{level}").mkdir()
        for name in "ab":
            (tmp_path / f"level{level}" / name).symlink_to(f"../level{level + 1}")
    (tmp_path / "scans/anna/more").symlink_to(tmp_path / "level0")
    assert list(found([tmp_path / "scans"], tmp_path)) == ["anna"]
    with pytest.raises(MRSynthError, match="leads nowhere"):
        survey([tmp_path / "scans/self"], "ct", "t2")


def test_splits_made_of_links_take_each_scan_once(tmp_path):
    make(tmp_path, *pairs_in("all/a", "all/b"))
    for split, subject in (("train", "a"), ("test", "b")):
        (tmp_path / split).mkdir()
        (tmp_path / split / subject).symlink_to(tmp_path / "all" / subject)
    assert {case.name: case.split for case in find_cases([tmp_path], "ct", "t2")} == {"a": "train", "b": "test"}
    (tmp_path / "test/alias").symlink_to(tmp_path / "all/a")
    with pytest.raises(MRSynthError, match="in both"):
        survey([tmp_path], "ct", "t2")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_in_latin_1_is_refused_in_printable_words(tmp_path):
    folder = make(tmp_path, "a/ct.nii") / "a"
    folder.rename(tmp_path / os.fsdecode(b"M\xfcller"))
    with pytest.raises(MRSynthError, match=r"M\\xfcller/ct.nii is not named in UTF-8"):
        survey([tmp_path], "ct", "t2")


@pytest.mark.parametrize("layout", ["all/s{n}/{contrast}.nii", "s{n}_{contrast}.mhd", "a/{day}/{contrast}.nii"])
def test_the_work_grows_no_faster_than_the_dataset(tmp_path, layout):
    calls = []
    for size in (25, 100):
        days = (f"{1950 + n // 2}-0{1 + n % 2 * 5}-01" for n in range(size))
        names = [layout.format(n=n, day=day, contrast=kind) for n, day in enumerate(days) for kind in ("ct", "t2")]
        root = make(tmp_path / str(size), *names)
        with cProfile.Profile() as profile:
            digests = {scan.digest for case in find_cases([root], "ct", "t2") for scan in case.scans.values()}
        assert len(digests) == 2 * size
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] < 4.2 * calls[0]


def test_a_case_is_paired_when_it_has_every_source_and_target(tmp_path):
    make(tmp_path, "a/t1.nii", "a/t2.nii", "a/my-dir.nii", "a/pd.nii", "b/t2.nii", "b/my-dir.nii")
    pairing = survey([tmp_path], "T1+t2", ["my-dir"])
    assert {(entry.scan.case, entry.scan.contrast): (entry.status, entry.reason) for entry in pairing.entries} == {
        **{("a", contrast): ("paired", "") for contrast in ("t1", "t2", "my-dir")},
        ("a", "pd"): ("unused", "neither t1 nor t2 nor my-dir"),
        **{("b", contrast): ("unpaired", "no t1") for contrast in ("t2", "my-dir")},
    }
    assert pairing.summary() == "t1+t2 and my-dir: 1 paired, 2 unpaired, 1 unused, 0 skipped."
    with pytest.raises(MRSynthError, match="both t2"):
        survey([tmp_path], "t1+t2", "t2")


def test_all_scans_of_a_case_are_near_each_other(tmp_path):
    make(tmp_path, "a/2020-01-01/t2.nii", "a/2020-01-25/t1.nii", "a/2020-02-20/flair.nii")
    assert [list(case.scans) for case in find_cases([tmp_path], "t1+t2", "flair")] == [["t1", "t2"], ["flair"]]
    assert [len(case.scans) for case in find_cases([tmp_path], "t1+t2", "flair", max_days=50)] == [3]


def test_a_label_map_is_a_scan_when_asked_for_and_otherwise_a_mask(tmp_path):
    make(tmp_path, *pairs_in("a"), "a/labels.nii", "s01/labels.nii.gz")
    assert found([tmp_path], tmp_path, extras=["labels"])["s01"] == {"labels": "s01/labels.nii.gz"}
    (case,) = find_cases([tmp_path], "ct", "t2")
    assert (list(case.scans), list(case.masks)) == (["ct", "t2"], ["labels"])


def test_masks_go_with_their_visit_under_names_without_the_subject(tmp_path):
    make(tmp_path / "deep", *pairs_in("a/visit1", "a/visit2"), "a/visit2/a_lesion_mask.nii", "a/brain_mask.nii")
    make(tmp_path / "flat", "b_ct.nii", "b_t2.nii", "b_lesion_mask.nii", "c_ct.nii")
    make(tmp_path / "sorted", "ct/d.nii", "t2/d.nii", "masks/d.nii", "ct/e.nii")
    make(tmp_path / "beside", "images/f_ct.nii", "images/g_ct.nii", "labels/f_seg.nii")
    cases = find_cases([tmp_path / name for name in ("deep", "flat", "sorted", "beside")], "ct", "t2")
    assert {case.name: list(case.masks) for case in cases if case.masks} == {
        "a #2": ["lesion_mask"],
        "b": ["lesion_mask"],
        "d": ["masks"],
        "f": ["seg"],
    }


def test_dicom_folders_named_after_contrasts(tmp_path):
    series(tmp_path / "a/ct", "", patient="X")
    series(tmp_path / "a/t2", "protocol 7", modality="MR", patient="X")
    series(tmp_path / "b/t2", "T2 FLAIR", modality="MR")
    assert found([tmp_path], tmp_path) == {"a": {"ct": "a/ct", "t2": "a/t2"}}


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    return hospital_export(tmp_path_factory.mktemp("export"))


def test_a_real_patients_series(hospital):
    pairing = survey([hospital], "ct", "t2")
    assert scan_names(pairing.cases) == [
        {"ct": "Head H31s", "t2": "t2_tse near"},
        {"t2": "t2_tse far"},
        {"ct": "Head later"},
        {"t2": "t2_tse other"},
    ]
    assert pairing.cases[0].scans["ct"].read().GetSize() == (4, 4, 6)
    for reason in ("8 days apart", "belongs to another case", "1072 days away", "'Head H31s' of the same visit"):
        assert reason in pairing.table()
    assert not any(case.has("ct", "t2") for case in find_cases([hospital], "ct", "t2", max_days=7))


def test_pairing_needs_neither_torch_nor_simpleitk(hospital):
    script = (
        "import sys; from mrsynth.datasets.find import survey;"
        "survey(sys.argv[1:], 'ct', 't2'); assert not {'torch', 'SimpleITK'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, hospital], check=True)
