"""Two people are never taken for one, and one person is never in two splits."""

import json
import random
import shutil
import zipfile
from collections import defaultdict

import numpy as np
import pytest
import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import KEYWORDS, Person, content_digest, two_patients, why_two_people
from mrsynth.datasets.find import survey
from mrsynth.datasets.manifest import write_manifest
from mrsynth.datasets.scans import Scan
from mrsynth.datasets.splits import assign_folds, assign_splits
from Testing.support.dataset_files import find_cases, found, make, pairs_in, series


def person(text):
    return Person.of(dict(zip(KEYWORDS, text.split("|"), strict=False)))


@pytest.mark.parametrize(
    ("one", "other", "differing"),
    [
        ("1", "2", "patient IDs"),
        ("ANON1", "ANON2", "patient IDs"),
        ("patient0", "patient1", "patient IDs"),
        ("1|north", "1|south", "issuers"),
        ("1||Doe^John", "1||Doe^Jane", "patient names"),
        ("ANON||Case^A^1", "ANON||Case^A^2", "patient names"),
        ("1||Doe^John|19500101", "1||Doe^John|19700101", "birth dates"),
        ("a1||MÜLLER^Hans^Peter^Dr", "A1 ||Mu\u0308ller^Hans=ミュラー", ""),
        ("1|north|Doe^John|19500304", "1", ""),
        ("1||Doe^John^Paul", "1||Doe^John Paul", ""),
        ("1||Doe^John P", "1||Doe^John Paul", ""),
        ("1||Wang^Xiao Ming", "1||WANG^XIAOMING", ""),
        ("1||Müller^Łucja", "1||MUELLER^LUCJA", ""),
        ("1||Doe^John", "1||Doe^Johnny", "patient names"),
        ("1||Doe^Twin A", "1||Doe^Twin B", "patient names"),
        ("1||Study^Case 1", "1||Study^Case 12", "patient names"),
        ("1||Doe^John|19500304", "De-identified||Anonymous^Patient|19000101", ""),
    ],
)
def test_headers_that_are_two_people(one, other, differing):
    reason = why_two_people(person(one), person(other))
    assert differing in reason and bool(reason) == bool(differing)


def test_the_fault_names_the_scans_and_no_patient():
    people = {"the CT": person("1||Doe^John"), "the T1": Person(), "the T2": person("1||Doe^Jane")}
    (notice,) = two_patients(people)
    assert (notice.code, notice.severity) == ("two-patients", "fault")
    assert notice.startswith("The CT and the T2 belong to different patients")
    assert "doe" not in f"{notice} {people}".lower()


@pytest.mark.parametrize("names", [("Doe^John", "Doe^John A"), ("Sørensen^Åse", "SORENSEN^ASE")])
def test_a_middle_name_or_an_accent_makes_no_second_patient(tmp_path, names):
    for site, name in zip("ab", names, strict=True):
        patient(tmp_path / site, PatientName=name, PatientBirthDate="19500202", SpecificCharacterSet="ISO_IR 192")
    assert subjects(tmp_path) == subjects(tmp_path / "a", tmp_path / "b") == [("P1", 2), ("P1", 2)]


def test_the_content_digest_follows_every_voxel_and_nothing_else():
    voxels = np.random.default_rng(0).integers(-5, 99, (4, 5, 6)).astype(np.int16)
    image = sitk.GetImageFromArray(voxels)
    other = sitk.DICOMOrient(sitk.Cast(image, sitk.sitkFloat64), "ASR")
    other.SetOrigin((5, 6, 7))
    assert content_digest(other) == content_digest(image)
    digests = {content_digest(image)}
    for index in np.ndindex(voxels.shape):
        changed = voxels.copy()
        changed[index] += 1
        digests.add(content_digest(sitk.GetImageFromArray(changed)))
    assert len(digests) == voxels.size + 1


@pytest.mark.parametrize("ending", [".mhd", ".nhdr"])
def test_the_digest_covers_a_data_file_of_any_name(tmp_path, ending):
    header = tmp_path / f"t1{ending}"
    sitk.WriteImage(sitk.Image(2, 2, 2, sitk.sitkUInt8), header)
    header.write_text(header.read_text().replace("t1.raw", "image.bin"))
    digests = set()
    for value in (1, 2):
        (tmp_path / "image.bin").write_bytes(bytes([value] * 8))
        digests.add(Scan("a", "t1", header).digest)
    assert len(digests) == 2


def test_digests_that_caches_and_runs_have_stored_stay(tmp_path):
    make(tmp_path, "t1.nii.gz", "t2.raw", "t2.json")
    (tmp_path / "t2.mhd").write_bytes(b"ElementDataFile = t2.raw\n")
    assert [Scan("a", "", tmp_path / name).digest for name in ("t1.nii.gz", "t2.mhd")] == [
        "2c033eabd93f6d9f167c4698",
        "f68130ac43054b5792b27371",
    ]


def patient(folder, days=("20200102", "20200103"), **header):
    series(folder / "SE1", "Head", days[0], **header)
    series(folder / "SE2", "T2", days[1], "MR", **header)


def subjects(*paths):
    return [(case.subject, len(case.scans)) for case in find_cases(paths, "ct", "t2")]


def test_two_ids_in_one_subject_folder_are_kept_apart(tmp_path, caplog):
    series(tmp_path / "a/ct", "", patient="X")
    series(tmp_path / "a/t2", "", modality="MR", patient="Y")
    assert found([tmp_path], tmp_path) == {"X": {"ct": "a/ct"}, "Y": {"t2": "a/t2"}}
    assert (
        f"{tmp_path / 'a/ct'} and {tmp_path / 'a/t2'} are kept apart, because their patient IDs differ" in caplog.text
    )


def test_an_anonymisers_id_does_not_make_one_patient(tmp_path):
    series(tmp_path / "a", "Head", patient="Anonymous")
    series(tmp_path / "b", "T2", modality="MR", patient="Anonymous")
    assert subjects(tmp_path) == [("a", 1), ("b", 1)]


def test_one_person_in_two_folders_or_datasets_is_one_subject(tmp_path):
    header = {"PatientName": "Phantom^Anna", "PatientBirthDate": "19500304"}
    patient(tmp_path / "train/old", **header)
    patient(tmp_path / "test/new", ("20230102", "20230103"), **header)
    assert subjects(tmp_path / "train", tmp_path / "test") == [("P1", 2), ("P1", 2)]
    with pytest.raises(MRSynthError, match="P1 is in both the test and the train split"):
        subjects(tmp_path)


def test_one_id_at_two_sites_of_a_dataset_is_refused(tmp_path):
    for site, number in np.ndindex(2, 2):
        patient(tmp_path / f"site{site}/0{number + 1}", patient=f"0{number + 1}", StudyInstanceUID=f"2.25.{number}")
    with pytest.raises(MRSynthError, match="site0/01 and site1/01 have the same patient ID"):
        subjects(tmp_path)


def test_a_bare_id_joins_folders_of_studies_but_not_of_people(tmp_path):
    for folder, patient_id in (("ACC100234", "777"), ("ACC100871", "777"), ("anna", "12345")):
        patient(tmp_path / folder, patient=patient_id)
    assert subjects(tmp_path) == [("777", 2), ("777", 2), ("12345", 2)]
    series(tmp_path / "bert", "Head", patient="12345")
    with pytest.raises(MRSynthError, match="anna and bert have the same patient ID"):
        subjects(tmp_path)


def test_anonymous_studies_in_one_heap_are_not_paired_across(tmp_path):
    for number, days in enumerate([("20200110", "20200120"), ("20200119", "20200111")]):
        for day, modality in zip(days, ("CT", "MR"), strict=True):
            series(tmp_path / "all", "T2", day, modality, patient="", prefix=f"{modality}{number}-")
    with pytest.raises(MRSynthError, match="several studies whose headers do not say"):
        subjects(tmp_path)


def test_a_series_uid_joins_folders_only_if_the_slices_continue(tmp_path):
    for name in ("anna", "bert"):
        series(tmp_path / "reused/all" / name / "ct", "", patient="", SeriesInstanceUID="1.2.3")
    assert subjects(tmp_path / "reused") == [("anna", 1), ("bert", 1)]
    series(tmp_path / "spread/anna/disc1", "Head", slices=8)
    (tmp_path / "spread/anna/disc2").mkdir()
    for path in sorted((tmp_path / "spread/anna/disc1").iterdir())[5:]:
        path.rename(tmp_path / "spread/anna/disc2" / path.name)
    assert find_cases([tmp_path / "spread"], "ct", "t2")[0].scans["ct"].read().GetDepth() == 8


def test_two_people_under_one_series_uid_in_one_folder_read_back_apart(tmp_path):
    for name in ("Anna", "Bert"):
        series(tmp_path / "cd", "Head", patient="ANON", PatientName=name, SeriesInstanceUID="1.2.3", prefix=name)
    write_manifest(tmp_path / "table.csv", survey([tmp_path / "cd"], "ct", "t2"))
    cases = find_cases([tmp_path / "table.csv"], "ct", "t2")
    assert {case.subject: {file.name[:4] for file in case.scans["ct"].files} for case in cases} == {
        "cd (1)": {"Anna"},
        "cd (2)": {"Bert"},
    }


def test_the_download_that_the_scans_came_from_makes_no_second_patient(tmp_path, caplog):
    patient(tmp_path / "dicom/anna")
    make(tmp_path / "converted", *pairs_in("anna"))
    for name in ("converted", "dicom"):
        shutil.make_archive(tmp_path / name / "download", "zip", tmp_path / "dicom", "anna")
        assert len(subjects(tmp_path / name)) == 1
    assert "download.zip is left out" in caplog.text


def test_a_zip_of_dicom_is_a_folder(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("anna", "bert"):
        patient(tmp_path / name, patient="")
        with zipfile.ZipFile(tmp_path / f"scans/{name}.zip", "w") as archive:
            for path in (tmp_path / name).glob("*/*"):
                archive.write(path, path.relative_to(tmp_path))
    write_manifest(tmp_path / "table.csv", survey([tmp_path / "scans"], "ct", "t2"))
    assert subjects(tmp_path / "scans") == subjects(tmp_path / "table.csv") == [("anna", 2), ("bert", 2)]
    (tmp_path / "anna").rename(tmp_path / "scans/anna")
    make(tmp_path, "scans/results/bert_synthetic-t2.nii", "scans/bert/lesion_mask.nii")
    assert subjects(tmp_path / "scans") == [("anna", 2), ("bert", 2)]
    assert "a zip beside unpacked scans" in survey([tmp_path / "scans"], "ct", "t2").table()


FILE_LAYOUTS = [
    "{name}/{visit}/{contrast}.nii.gz",
    "{name}/{day}/{contrast}/image.nrrd",
    "{split}/{name}/{visit}/{name}_{contrast}.mha",
    "all/{name}/{visit}/{contrast}.nii",
    "{contrast}/{name}/{visit}/image.nii",
    "{contrast}/{name}.nii",
    "bids/sub-{number}/ses-{visit}/anat/sub-{number}_ses-{visit}_{contrast}.nii.gz",
    "Task1/brain/1BA00{number}/{contrast}.nii.gz",
    "images{nnunet_split}/{name}_000{channel}.nii.gz",
    "listed/{number}-{visit}-{contrast}.nii",
]
DICOM_LAYOUTS = [
    "{name}/{visit}/SE{channel}",
    "{name}/{visit}/{contrast}",
    "{split}/{name}/{day}",
    "export/{name}/DICOM/{day}/{channel}",
    "{contrast}/{name}/{day}",
]
HEADERS = {  # of the person with this number at a site, and this serial number in all
    "own IDs": lambda number, serial: {"patient": f"H{serial}"},
    "IDs counted at each site": lambda number, serial: {"patient": f"0{number}", "PatientName": f"Case^{number}"},
    "one ID, own names": lambda number, serial: {"patient": "12345", "PatientName": f"Doe^{'ABCDEFGH'[serial]}"},
    "one ID, own birth dates": lambda number, serial: {"patient": "7", "PatientBirthDate": f"19{50 + serial}0101"},
    "one ID and name": lambda number, serial: {"patient": "12345", "PatientName": "Doe^John"},
    "an anonymiser's": lambda number, serial: {"patient": "DEIDENTIFIED", "SeriesInstanceUID": "1.2.3"},
    "empty": lambda number, serial: {"patient": ""},
}
NAMES = ["01", "02", "1", "anna", "bert #2", "03 (site0)", "NA", "JS", "p01", "p012", "Иван"]


def build_site(root, layout, names, header, draw, first_serial):
    """Returns the dataset, and the person and visit of each file."""
    truth, rows = {}, ["subject,visit,contrast,path"]
    for number, name in enumerate(names, 1):
        serial, split = first_serial + number - 1, draw.choice(["train", "test"])
        visits = ["visit1", "visit2"][: draw.randint(1, 2) if "{visit}" in layout or "{day}" in layout else 1]
        for year, visit in enumerate(visits, 2020):
            for channel, contrast in enumerate(("ct", "t2")):
                if number > 2 and draw.random() < 0.4:
                    continue
                day = f"{year}01{draw.randint(10, 28)}"  # a stranger's scan is often the nearest
                nnunet_split = "Tr" if split == "train" else "Ts"
                place = layout.format(**locals())
                if header:
                    tags = {"StudyInstanceUID": f"2.25.{serial}.{day}", **header(number, serial)}
                    series(root / place, "T2", day, ("CT", "MR")[channel], prefix=contrast, **tags)
                    place += f"/{contrast}0000"
                else:
                    make(root, place)
                truth[root / place] = (serial, visit)
                rows.append(f"'NA,{visit},{contrast},{place}" if name == "NA" else f"{name},{visit},{contrast},{place}")
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"0": "CT", "1": "T2"}}))
    if layout.startswith("Task1"):
        make(root, "Task1/brain/1BA001/mask.nii.gz")
    if layout.startswith("listed"):
        (root / "list.csv").write_text("\n".join(rows), "utf-8")
        return root / "list.csv", truth
    return root, truth


def check_people(tmp_path, layout, header, seed):
    draw, datasets, truth = random.Random(f"{layout}{seed}"), [], {}
    names = draw.sample(NAMES, 4)
    for site in range(2):
        dataset, own = build_site(tmp_path / f"site{site}", layout, draw.sample(names, 3), header, draw, 3 * site)
        datasets.append(dataset)
        truth |= own
    pairing = survey(datasets, "ct", "t2")
    write_manifest(tmp_path / "table.csv", pairing)
    for cases in (pairing.cases, find_cases([tmp_path / "table.csv"], "ct", "t2")):
        seen = [(case, {truth[(*scan.files, scan.path)[0]] for scan in case.scans.values()}) for case in cases]
        assert sorted(one for _, some in seen for one in some) == sorted(set(truth.values()))  # each visit is one case
        assert all(len(some) == 1 for _, some in seen)
        people = {(case.subject, serial) for case, some in seen for serial, _ in some}
        assert len(people) == len({subject for subject, _ in people}) == len({serial for _, serial in people})
        given = {case.subject: case.split for case in cases}
        paired = {case.subject for case in cases if case.has("ct", "t2")}
        for splits in (assign_splits(given, paired, 0.3, 0.3), *assign_folds(dict.fromkeys(given, ""), paired, 0.3, 2)):
            by_person = defaultdict(set)
            for subject, serial in people:
                by_person[serial].add(splits[subject])
            assert all(len(some) == 1 for some in by_person.values())


@pytest.mark.parametrize("layout", FILE_LAYOUTS)
def test_every_layout_of_files_keeps_people_apart_and_whole(tmp_path, layout):
    for seed in range(5):
        check_people(tmp_path / str(seed), layout, None, seed)


@pytest.mark.parametrize(("seed", "header"), list(enumerate(HEADERS)))
def test_every_layout_of_dicom_keeps_people_apart_and_whole(tmp_path, seed, header):
    check_people(tmp_path, DICOM_LAYOUTS[seed % len(DICOM_LAYOUTS)], HEADERS[header], seed)
