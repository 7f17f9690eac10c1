"""Who is who in a folder: the plain layouts, the refusal of all others, and the templates that say what is so."""

import csv
import random
from collections import defaultdict

import pytest

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.find import survey
from mrsynth.datasets.splits import assign_folds, assign_splits
from Testing.support.dataset_files import find_cases, found, make, pairs_in, series


def patients(root, **options):
    """The subject of each paired case."""
    return [case.subject for case in find_cases([root], "ct", "t2", **options) if case.has("ct", "t2")]


def refusal(root, **options):
    with pytest.raises(MRSynthError, match="does not show who is who") as caught:
        survey([root], "ct", "t2", **options)
    return caught.value


@pytest.mark.parametrize(
    "layout",
    [
        "all/{subject}/{contrast}.nii",
        "data/raw/all/{subject}/{contrast}/image.nii",
        "all/train/{subject}/{contrast}.nii",
        "all/{subject}_{contrast}.nii",
        "all/{contrast}_{subject}.nii",
        "{contrast}_{subject}.nii",
        "{contrast}/{subject}.nii",
        "{contrast}/{contrast}_{subject}.nii",
        "{contrast}/{subject}/image.nii",
        "all/{contrast}_scans/train/{subject}.nii",
        "IXI-{contrast}/{subject}-{contrast}.nii",
        "{subject}_{contrast}/image.nii",
        "baseline/{subject}/{contrast}.nii",
        "{subject}/study 1/head_{contrast}_axial.nii",
        "{subject}/mri/{subject}_{contrast}_20200101123000_5.nii",
    ],
)
@pytest.mark.parametrize("subjects", [("anna", "bert", "carl"), ("p01", "p02", "p03")])
def test_plain_layouts_need_no_template(tmp_path, layout, subjects):
    wanted = {name: {kind: layout.format(subject=name, contrast=kind) for kind in ("ct", "t2")} for name in subjects}
    del wanted[subjects[0]]["t2"]  # so that taking the first of each contrast would pair two people
    make(tmp_path, *(path for paths in wanted.values() for path in paths.values()))
    assert found([tmp_path], tmp_path) == wanted


@pytest.mark.parametrize(
    "names",
    [
        *(("AB", "JS", name) for name in ("PD", "CT", "MR", "CT_01", "study_001", "20200102", "mask", "baseline")),
        ("2013_23", "CBICA_ALU", "TCIA01_378", "TCIA01_499", "TCIA02_370", "c07", "stroke"),
        tuple(f"{group}_{number:02}" for group in ("HC", "PD") for number in range(1, 9)),
        ("case_20200101", "case_20200102", "control_1", "control_2"),
        ("MRN_104312", "MRN_221011", "MRN_301122"),
        ("l01", "l03", "m1", "m3"),
        ("Doe_Jane", "Doe_John", "Roe_Ann"),
    ],
    ids=lambda names: names[-1],
)
def test_subjects_may_have_nearly_any_names(tmp_path, names):
    assert sorted(patients(make(tmp_path, *pairs_in(*names)))) == sorted(names)


def test_folders_named_as_visits_are_one_subjects_cases(tmp_path):
    make(
        tmp_path,
        *pairs_in("a/baseline", "a/follow-up", "b/2020-01-01 first MRI", "b/Study 2", "c", "d/native", "d/mni"),
    )
    make(tmp_path, "e/2_ct.nii", "e/3_t2_tse.nii", "e/5_t2_blade_sag.nii", "e/ax_t2_12.nii")
    assert "".join(patients(tmp_path)) == "aabbcdde"


@pytest.mark.parametrize("versions", [("{}_run-01", "{}_run-02"), ("{}", "{}_smooth", "{}_sharp"), ("{}_masked",)])
def test_repeated_and_processed_scans_are_no_other_people(tmp_path, versions):
    names = [version.format(contrast) for version in versions for contrast in ("ct", "t2")]
    assert patients(make(tmp_path, *(f"{subject}/{name}.nii" for subject in "ab" for name in names))) == ["a", "b"]


def test_one_case_of_a_public_dataset_does_not_cost_the_other_subjects(tmp_path):
    make(tmp_path, *pairs_in("anna", "bert"), "BraTS-GLI-00005-100/BraTS-GLI-00005-100-t2w.nii")
    assert patients(tmp_path) == ["anna", "bert"]


def test_one_patient_is_a_dataset_too(tmp_path):
    make(tmp_path, *pairs_in("one/anna"), "two/anna/2020-01-01/ct.nii", "two/anna/2020-01-09/t2.nii")
    assert patients(tmp_path / "one") == patients(tmp_path / "one/anna") == patients(tmp_path / "two") == ["anna"]


@pytest.mark.parametrize("layout", ["all/{}_{}.nii", "all/{1}/{0}.nii", "all/{}/{}.nii"])
def test_one_persons_ct_and_anothers_t2_are_no_pair(tmp_path, layout):
    make(tmp_path, layout.format("anna", "ct"), layout.format("bert", "t2"))
    assert [case.subject for case in find_cases([tmp_path], "ct", "t2")] == ["anna", "bert"]


def test_stray_and_misfiled_files_are_named_and_left_out(tmp_path, caplog):
    make(tmp_path, *pairs_in("p01"), "t2.nii.gz", "p02/p02_ct.nii", "p02/p07_t2.nii", "p03/ct.mnc")
    (tmp_path / "p03/t2.nii").symlink_to("gone")
    assert found([tmp_path], tmp_path) == {
        "p01": {"ct": "p01/ct.nii", "t2": "p01/t2.nii"},
        "p02": {"ct": "p02/p02_ct.nii"},
    }
    assert all(words in caplog.text for words in ("t2.nii.gz does not fit", "named after p07", "leads nowhere"))
    assert {record.code for record in caplog.records} == {"left-out"}
    assert "a MINC file" in survey([tmp_path], "ct", "t2").table()


UNCLEAR = {  # the names before the contrast; the layout that is suggested; the number of patients
    "anna_baseline/ anna_followup/ bert_baseline/": ("{subject}_{visit}/{contrast}", 2),
    "p001_pre/ p001_post/ p002_pre/ p003_pre/": ("{subject}_{visit}/{contrast}", 3),
    "p_01/ p_01_v2/ p_02/": ("{subject}[_{visit}]/{contrast}", 2),
    "p001a/ p001b/ p002a/": ("{subject}{visit}/{contrast}", 2),
    "anna-early/ anna-late/ bert-early/": ("{subject}-{visit}/{contrast}", 2),
    "anna_acute/ anna_chronic/ bert/": ("{subject}[_{visit}]/{contrast}", 2),
    "anna_2020_01_01/ anna_2021_01_01/ bert_2020_01_01/": ("{subject}_{visit}/{contrast}", 2),
    "anna_2020-01-01_ anna_2021-01-01_ bert_2020-01-01_": ("{subject}_{visit}_{contrast}", 2),
    "anna_200110/ anna_210312/ bert_200215/": ("{subject}_{visit}/{contrast}", 2),
    "Jan2020_anna/ Mar2021_anna/ Feb2020_bert/": ("{visit}_{subject}/{contrast}", 2),
    "trial_2024-03-01/ trial_2024-06-01/": ("{subject}/{contrast}", 2),
    "20200101/ 20200102/": ("{subject}/{contrast}", 2),
    "north/01/ north/02/ south/01/ south/02/": ("{site}/{subject}/{contrast}", 4),
    "north/01_ north/02_ south/01_ south/02_": ("{site}/{subject}_{contrast}", 4),
    "siteA/study_01/ siteA/study_02/ siteB/study_01/": ("{site}/{subject}/{contrast}", 3),
    "anna/study_01/ anna/study_02/ bert/study_01/": ("{subject}/{visit}/{contrast}", 2),
    "anna/early/ anna/late/ bert/early/ bert/late/": ("{subject}/{visit}/{contrast}", 2),
    "baseline/anna/ baseline/bert/ month6/anna/": ("{visit}/{subject}/{contrast}", 2),
    "glioma/p1_20200101/ glioma/p1_20210101/ stroke/p3_20200301/": ("{site}/{subject}_{visit}/{contrast}", 2),
    "all/train/anna_v1/ all/train/anna_v2/ all/test/bert_v1/": ("*/{subject}_{visit}/{contrast}", 2),
}


@pytest.mark.parametrize("starts", UNCLEAR)
def test_an_unclear_layout_is_refused_with_the_template_and_a_draft_that_read_it(tmp_path, starts):
    root = make(tmp_path / "scans", *(f"{start}{name}.nii" for start in starts.split() for name in ("ct", "t2")))
    layout, people = UNCLEAR[starts]
    hint = refusal(root, draft=tmp_path / "out/draft.csv").hint
    assert (hint.option, hint.value) == ("layout", layout)
    for subjects in (patients(root, layout=layout), patients(tmp_path / "out/draft.csv")):
        assert (len(subjects), len(set(subjects))) == (len(starts.split()), people)


@pytest.mark.parametrize(
    "folders", ["annaPre annaPost bertPre", "train/Doe_John test/John_Doe", "glioma/20200101 glioma/20200301 bert"]
)
def test_other_names_that_leave_a_doubt_are_refused(tmp_path, folders):
    refusal(make(tmp_path, *pairs_in(*folders.split())))


def test_a_tree_that_no_template_fits_gets_a_draft_to_fill_in_which_is_never_replaced(tmp_path):
    root, draft = make(tmp_path / "scans", *pairs_in("anna"), "bert_ct.nii", "bert_t2.nii"), tmp_path / "draft.csv"
    assert refusal(root, draft=draft).hint is None
    with draft.open(encoding="utf-8-sig", newline="") as file:
        assert [(row["subject"], row["contrast"]) for row in csv.DictReader(file)] == [("", "ct"), ("", "t2")] * 2
    draft.write_text("edited")
    assert str(draft) in str(refusal(root, draft=draft))
    assert draft.read_text() == "edited"


@pytest.mark.parametrize(
    "layout",
    [
        "{site}/{subject}_{visit}/{contrast}",
        "./{site}/{subject}_{visit}/{contrast}.nii.gz",
        "*\\{subject}_{visit}\\{contrast}",
        "**/{subject}_{visit}/",
    ],
)
def test_two_patients_of_one_group_are_never_paired(tmp_path, layout):
    scans = ("p001_20200101/ct", "p001_20200120/t2", "p002_20200118/ct", "p002_20200203/t2")
    make(tmp_path, *(f"glioma/{scan}.nii.gz" for scan in scans), *pairs_in("stroke/p003_20200301"))
    refusal(tmp_path)
    cases = find_cases([tmp_path], "ct", "t2", layout=layout)
    assert {case.subject: {scan.path.parent.name[:4] for scan in case.scans.values()} for case in cases} == {
        name: {name} for name in ("p001", "p002", "p003")
    }


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("{subject}/{contrast}", "north/01/ct does not fit the layout"),
        ("*/*/{contrast}", "needs the field {subject}"),
        ("{subject}/{session}/{contrast}", "has '{session}'. Its fields are"),
        ("{subject}[_{visit}/{contrast}", "Its fields are"),
        ("{subject}" + "_*" * 20, "more than 12"),
    ],
)
def test_bad_templates(tmp_path, layout, cause):
    with pytest.raises(MRSynthError, match=cause):
        survey([make(tmp_path, *pairs_in("north/01", "south/01"))], "ct", "t2", layout=layout)


def test_a_template_that_parts_what_look_like_visits_is_followed_with_a_warning(tmp_path, caplog):
    make(tmp_path, *pairs_in("anna_pre", "anna_post"))
    assert patients(tmp_path, layout="{subject}/{contrast}") == ["anna_post", "anna_pre"]
    assert "anna_post and anna_pre may be two visits" in caplog.text


def test_one_person_in_two_split_folders_is_refused_with_and_without_a_template(tmp_path):
    make(tmp_path, *pairs_in("train/anna_baseline", "train/bert_baseline", "test/anna_followup"))
    with pytest.raises(MRSynthError, match="anna is in both"):
        survey([tmp_path], "ct", "t2", layout=refusal(tmp_path).hint.value)


@pytest.mark.parametrize("patient", ["", "12345"])
def test_dicom_whose_headers_tell_nobody_apart_needs_a_clear_layout_too(tmp_path, patient):
    for number, folder in enumerate(("north/01", "north/02", "south/01")):
        series(tmp_path / folder / "A", "Head", f"2020011{number}", patient=patient)
        series(tmp_path / folder / "B", "T2", f"2020011{2 - number}", "MR", patient=patient)
    cases = find_cases([tmp_path], "ct", "t2", layout=refusal(tmp_path).hint.value)
    assert sorted(case.subject for case in cases) == ["01 (north)", "01 (south)", "02"]
    assert all(case.scans["ct"].path.parent == case.scans["t2"].path.parent for case in cases)


PEOPLE = [
    ("anna", "bert", "carl", "dora"),
    ("p001", "p002", "p013", "p120"),
    ("01", "02", "03", "04"),
    ("pat_07", "pat_08", "pat_11", "pat_12"),
    ("UK-1043", "UK-2210", "UK-5871", "UK-9002"),
]
VISITS = [
    ("baseline", "followup"),
    ("pre", "post"),
    ("20200110", "20210112"),
    ("2020_01_10", "2021_01_12"),
    ("v1", "v2"),
    ("1", "2"),
    ("a", "b"),
    ("exam001", "exam002"),
    ("admission", "discharge"),
    ("Woche0", "Woche12"),
]
ABOVE = ["", "", "{site}/", "{split}/", "export/{site}/", "{split}/{site}/"]
PATHS = [
    "{subject}/{contrast}",
    "{subject}_{contrast}",
    "{contrast}/{subject}",
    "{contrast}_{subject}",
    "{subject}/{visit}/{contrast}",
    "{visit}/{subject}/{contrast}",
    "{subject}_{visit}/{contrast}",
    "{visit}_{subject}/{contrast}",
    "{subject}_{visit}_{contrast}",
    "{subject}_{contrast}_{visit}",
    "{contrast}_{subject}_{visit}",
    "{contrast}/{subject}_{visit}",
    "{contrast}/{visit}/{subject}",
    "{subject}/{contrast}/{visit}",
    "{subject}/{visit}_{contrast}",
    "{subject}/{contrast}_{visit}",
    "{subject}/{subject}_{visit}/{contrast}",
]


def drawn_dataset(root, seed):
    """Returns the true template, and each file's person and visit. The first person is whole, and has two visits."""
    draw = random.Random(seed)
    layout = (draw.choice(ABOVE) + draw.choice(PATHS)).replace("_", draw.choice("_- "))
    visits, truth = draw.choice(VISITS), {}
    for number, person in enumerate(draw.choice(PEOPLE)):
        place = {"subject": person, "site": ("glioma", "stroke")[number // 3], "split": ("train", "test")[number % 2]}
        for visit in visits[: 1 if "{visit}" not in layout else draw.randint(1, 2) if number else 2]:
            for contrast in ("ct", "t2") if number == 0 or draw.random() < 0.6 else [draw.choice(("ct", "t2"))]:
                truth[root / f"{layout.format(**place, visit=visit, contrast=contrast)}.nii"] = (person, visit)
    make(root, *(str(path.relative_to(root)) for path in truth))
    return layout, truth


def check_people(cases, truth):
    """No case holds two people, no subject is two people, and no person is two subjects or in two splits."""
    pairs = {(case.subject, truth[scan.path][0]) for case in cases for scan in case.scans.values()}
    assert len(pairs) == len({subject for subject, _ in pairs}) == len({person for person, _ in truth.values()})
    given = {case.subject: case.split for case in cases}
    for splits in (
        assign_splits(given, set(given), 0.3, 0.3),
        *assign_folds(dict.fromkeys(given, ""), set(given), 0, 2),
    ):
        by_person = defaultdict(set)
        for subject, person in pairs:
            by_person[person].add(splits[subject])
        assert all(len(some) == 1 for some in by_person.values())


def test_a_drawn_layout_is_read_rightly_or_refused_and_its_own_template_always_reads_it(tmp_path, monkeypatch):
    monkeypatch.setattr("mrsynth.datasets.suggestions._likeliest", lambda *_: [])  # slow, and tested above
    refused = 0
    for seed in range(SEEDS := 150):
        layout, truth = drawn_dataset(tmp_path / str(seed), seed)
        told = find_cases([tmp_path / str(seed)], "ct", "t2", layout=layout)
        check_people(told, truth)
        visits = [{truth[scan.path] for scan in case.scans.values()} for case in told]
        assert sorted(map(list, visits)) == sorted([visit] for visit in set(truth.values())), layout
        try:
            check_people(find_cases([tmp_path / str(seed)], "ct", "t2"), truth)
        except MRSynthError as error:
            assert "does not show who is who" in str(error)
            refused += 1
    assert 0.1 * SEEDS < refused < 0.9 * SEEDS
