"""Manifests as people write them, and the pairing table as it is saved and read back."""

import csv
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.find import survey
from mrsynth.datasets.manifest import write_manifest
from mrsynth.reporting.tables import write_csv
from Testing.support.dataset_files import find_cases, found, hospital_export, make, pairs_in, scan_names, series

AWKWARD = ["NA", "Nan", "# 12", "1E+5", "#REF!", "=1+1", "-", "'q", "'t Hart", '"q"', "a\nb,,,,,,,,,,,,", "a\rb", " a "]
AWKWARD += [
    "a\\b",
    "山田 太郎",
    "Иван",
    "\uff21",
    "Rene\u0301",
    "a;b",
    "~",
    "subject",
    "Bert",
    "bert #2",
    "01",
    "a\u2028b",
]


def test_the_table_feeds_back_with_edits(tmp_path):
    hospital = hospital_export(tmp_path / "export")
    manifest, pairing = tmp_path / "table.csv", survey([hospital], "ct", "t2")
    write_manifest(manifest, pairing)
    assert scan_names(find_cases([manifest], "ct", "t2")) == scan_names(pairing.cases)
    text = manifest.read_text("utf-8-sig").replace("P1,P1,t2,paired", "P1,P1,t2,skipped").replace("P1 #2,", "P1,")
    manifest.write_text(text.replace("2020-01-02", "01/02/2020"), "utf-8")
    assert scan_names(find_cases([manifest], "ct", "t2"))[0] == {"ct": "Head H31s", "t2": "t2_tse far"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("subject,ct,t2\nRené,é/x.nii,é/y.nii\n", "utf-8"),
        ("subject,ct,t2\nRené\0\0,é/x.nii,é/y.nii\n", "utf-8"),
        ("subject,ct,t2\nRene\u0301,e\u0301/x.nii,e\u0301/y.nii\n", "utf-8"),
        ("Subject ID;CT path;T2 path;notes\r\nRené;é\\x.nii;é\\y.nii;a, b\r\n;;;\r\n", "utf-8"),
        ("My scans\t\t\r\n\t\t\r\nPatient\tCT\tT2\r\n René \té/x.nii\té/y.nii\r\n", "utf-8-sig"),
        ('sep=;\nsubject;contrast;path\nRené;CT;"é/x.nii"\nrené;T2w;é/y.nii', "utf-8-sig"),
        ("subject,contrast,path,date\nRené,ct,é/x.nii,1/31/2020\nRené,t2,é/y.nii,2/1/2020 0:00\n", "utf-8"),
        ("subject,contrast,path,date\nRené,\uff23\uff34,é/x.nii,43861\nRene\u0301,t2,é/y.nii,2020-03-01\n", "utf-8"),
    ],
)
def test_manifests_as_spreadsheets_save_them(tmp_path, text, encoding):
    (make(tmp_path, "é/x.nii", "é/y.nii") / "list.csv").write_bytes(text.encode(encoding))
    assert found([tmp_path / "list.csv"], tmp_path) == {"René": {"ct": "é/x.nii", "t2": "é/y.nii"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no 'subject' column"),
        ("subject,age\na,3", "lists no scans"),
        ("subject,ct\na,gone.nii", "line 2: .*gone.nii does not exist"),
        ("subject,ct\n,x.nii", "subject is empty"),
        ("subject,ct,CT\na,x.nii,x.nii", "two columns for 'ct'"),
        ("subject,ct\na,b,x.nii", "more cells"),
        ("subject,ct\n1.23457E+11,x.nii", "turned the subject into"),
        ("subject,ct,confirmed\na,x.nii,maybe", "confirmed 'maybe'"),
        ('subject,ct,notes\na,x.nii,"motion\nb,x.nii,ok', "quote .* on line 2"),
        ('subject,ct,notes\na,x.nii,"motion\nb,x.nii', "quote .* on line 2"),
        ('subject;notes;ct\na;ok;x.nii\nb;"motion;x.nii\nc;5";x.nii', "quote .* on line 3"),
        ('subject,ct,"notes\na,x.nii,ok\nb,x.nii,"ok"\nc,x.nii,ok', "quote .* on line 1"),
        pytest.param('subject,ct,notes\na,x.nii,"motion\n' + "b,x.nii,ok\n" * 20000, "quote .* line 1", id="long"),
        ("subject,ct,split\na,x.nii,tset", "split 'tset'"),
        ("subject,ct,format\na,x.nii,3", "newer"),
        ("subject,contrast,path,date\na,ct,x.nii,01/02/2024", "day or the month first"),
        ("subject,contrast,path,date\na,ct,x.nii,soon", "not a date"),
    ],
)
def test_bad_manifests(tmp_path, text, cause):
    (make(tmp_path, "x.nii") / "list.csv").write_text(text)
    with pytest.raises(MRSynthError, match=cause):
        find_cases([tmp_path / "list.csv"], "ct", "t2")


def test_a_subject_named_like_a_formula_stays_text(tmp_path):
    write_manifest(tmp_path / "list.csv", survey([make(tmp_path / "set", "=1+1/ct.nii")], "ct", "t2"))
    assert "\n'=1+1," in (tmp_path / "list.csv").read_text("utf-8")
    assert find_cases([tmp_path / "list.csv"], "ct", "t2")[0].subject == "=1+1"


@pytest.mark.parametrize("name", ["Иван", "Ян", "山田", "Ødegård"])
def test_utf_8_is_read_as_utf_8(tmp_path, name):
    (make(tmp_path, "x.nii") / "list.csv").write_text(f"subject,ct\n{name},x.nii", "utf-8")
    assert list(found([tmp_path / "list.csv"], tmp_path)) == [name]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_other_encodings_are_refused(tmp_path, encoding, line):
    (make(tmp_path, "x.nii") / "list.csv").write_text("subject,ct\nRené,x.nii", encoding)
    with pytest.raises(MRSynthError, match=f"line {line} is not UTF-8 text. Save the table as 'CSV UTF-8'"):
        survey([tmp_path / "list.csv"], "ct", "t2")


def test_notes_may_span_lines_and_hold_quotes(tmp_path):
    rows = (
        'subject,ct,t2,lesion mask,notes\na,a/ct.nii,a/t2.nii,m.nii,"moved,\ntwice"\nb,b/ct.nii,b/t2.nii,,"big" 5" cut'
    )
    (make(tmp_path, *pairs_in("a", "b"), "m.nii") / "list.csv").write_text(rows)
    cases = find_cases([tmp_path / "list.csv"], "ct", "t2")
    assert {case.name: list(case.masks) for case in cases} == {"a": ["lesion_mask"], "b": []}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no folders of such names")
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@example(AWKWARD)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="/\0."), min_size=1, max_size=4), max_size=4))
def test_the_table_reads_back_whatever_the_subjects_are_called(tmp_path_factory, names):
    root = tmp_path_factory.mktemp("round")
    make(root / "scans", *pairs_in(*names, "bert/visit1", "bert/visit2"), "bert/visit1/t1.nii", "bert/visit1/seg.nii")
    pairing = survey([root / "scans"], "ct", "t2", layout="{subject}/{contrast}")
    write_manifest(root / "table.csv", pairing)
    again = survey([root / "table.csv"], "ct", "t2")
    assert again.rows() == pairing.rows()
    assert [(case.subject, case.scans["ct"].path) for case in again.cases] == [
        (case.subject, case.scans["ct"].path) for case in pairing.cases
    ]
    assert len({case.subject for case in again.cases}) == len(set(names)) + 1
    with (root / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)


def test_a_saved_table_serves_other_contrasts_too(tmp_path):
    make(tmp_path / "scans", *pairs_in("a"), "a/t1.nii", "b/t1.nii", "b/t2.nii", "s01/labels.nii")
    write_manifest(tmp_path / "table.csv", survey([tmp_path / "scans"], "ct", "t2"))
    summary = survey([tmp_path / "table.csv"], "t1", "t2", extras="labels").summary()
    assert summary == "t1 and t2: 2 paired, 1 unpaired, 1 unused, 0 skipped."


def test_a_table_of_format_1_is_read(tmp_path):
    (make(tmp_path, *pairs_in("=a"), "=a/seg.nii") / "table.csv").write_text(
        "\ufeffsubject,case,contrast,status,reason,split,date,scan,path,series,format\n"
        "'=a,'=a,ct,paired,,test,,ct,'=a/ct.nii,,1\n'=a,'=a,t2,paired,,test,,t2,'=a/t2.nii,,1\n"
        "'=a,,mask,skipped,a mask,test,,seg,'=a/seg.nii,,1\n",
        "utf-8",
    )
    assert found([tmp_path / "table.csv"], tmp_path) == {"=a": {"ct": "=a/ct.nii", "t2": "=a/t2.nii"}}


def test_a_row_pairs_two_patient_ids_only_if_it_is_confirmed(tmp_path, caplog):
    series(tmp_path / "x", "Head", patient="111")
    series(tmp_path / "y", "T2", modality="MR", patient="222")
    (tmp_path / "list.csv").write_text("subject,ct,t2\nanna,x,y")
    assert found([tmp_path / "list.csv"], tmp_path) == {"anna (1)": {"ct": "x"}, "anna (2)": {"t2": "y"}}
    assert "their patient IDs differ" in caplog.text
    (tmp_path / "list.csv").write_text("subject,ct,t2,confirmed\nanna,x,y,Yes")
    write_manifest(tmp_path / "table.csv", survey([tmp_path / "list.csv"], "ct", "t2"))
    assert found([tmp_path / "table.csv"], tmp_path) == {"anna": {"ct": "x", "t2": "y"}}


def test_text_in_any_table_never_becomes_a_formula(tmp_path):
    write_csv(tmp_path / "table.csv", ["name"], [["=1+1", " @x", "-a", "'b", "plain", -1.5, None]])
    assert (tmp_path / "table.csv").read_text("utf-8-sig").splitlines()[1] == "'=1+1,' @x,'-a,''b,plain,-1.5,"
