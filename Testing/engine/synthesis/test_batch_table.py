"""A batch's table, its contact sheet, and lists of inputs."""

import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import mrsynth
from mrsynth import MRSynthError
from mrsynth.cli import main
from mrsynth.core.contrasts import Contrast
from mrsynth.synthesis import batch_table
from mrsynth.synthesis.contact_sheet import PIXELS, case_picture
from Testing.support.anatomy_models import wild_anatomy_model
from Testing.support.models import identity_model
from Testing.support.synthesis_cases import command, contents, head, save, save_series, skipped


def rows(path, *columns):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        found = list(csv.DictReader(file))
    return [tuple(row[column] for column in columns) for row in found] if columns else found


def pictures(path):
    return re.findall(r'<img alt="Case (\d+)" src="data:image/jpeg;base64,([^"]+)"', Path(path).read_text("utf-8"))


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_input_has_a_row_and_a_picture_and_the_sheet_names_nobody(model):
    save_series(Path("Smith"), PatientName="Smith^Ann", SeriesDescription="Smith head", SeriesNumber=7)
    inputs = ["Smith", save(Path("Jones.nii"), head(contrast="t1")), save(Path("=Meier&lt.nii"), head(1)), "Typo"]
    outcomes = mrsynth.synthesize(inputs, "out", model=model, spacing=4)
    assert (outcomes.table, outcomes.sheet) == (Path("out/batch-t2.csv"), Path("out/batch-t2.html"))
    assert rows(outcomes.table, "case", "input", "series", "status", "result") == [
        ("1", "Smith", "7", "done", "Smith_synthetic-t2.nii.gz"),
        ("2", "Jones.nii", "", "failed", ""),
        ("3", "'=Meier&lt.nii", "", "done", "'=Meier&lt_synthetic-t2.nii"),
        ("4", "Typo", "", "failed", ""),
    ]
    first, refused, *_ = rows(outcomes.table)
    assert "interpolated" in first["warnings"].split() and first["made_by"].startswith("SYNTHETIC")
    assert (refused["warnings"], refused["error"]) == ("wrong-modality", outcomes[1].error)
    assert (outcomes[0].series, outcomes[1].failed_checks) == ("7", ("wrong-modality",))
    assert [case for case, _ in pictures(outcomes.sheet)] == ["1", "3"]
    assert not re.search("Smith|Jones|Meier|Typo", re.sub('src="[^"]*"', "", outcomes.sheet.read_text("utf-8")))
    mrsynth.synthesize(inputs, "out", model=model, spacing=4, names=True)
    assert "=Meier&amp;lt.nii" in outcomes.sheet.read_text("utf-8")


def test_both_verbs_put_the_labels_volumes_in_the_table():
    anatomy = wild_anatomy_model(Path("anatomy.safetensors").absolute())
    inputs = [save(Path(f"{seed}.nii"), head(seed)[:, :, 3:4]) for seed in range(2)]
    assert main(["segment", *map(str, inputs), "-o", "labels", "--anatomy-model", str(anatomy)]) == 0
    both = mrsynth.synthesize(inputs, "out", labels="labels", volumes="v.csv", anatomy_model=anatomy)
    expected = [("partial", str(one.volumes["brain"]), str(one.volumes["left thalamus"])) for one in both]
    assert both[0].volumes["intracranial"] > 0
    for table in ("labels/batch-labels.csv", "v.csv"):
        assert rows(table, "coverage", "brain_ml", "left_thalamus_ml") == expected
    for path in inputs:  # as a loop in a script does
        mrsynth.segment(path, "temporary.nii", volumes="loop.csv", anatomy_model=anatomy)[0].output.unlink()
    assert rows("loop.csv", "result") == [("",), ("temporary.nii",)]
    assert rows("loop.csv", "coverage", "brain_ml", "left_thalamus_ml") == expected
    for cause, table in (("give a .csv", "v.nii"), ("also an input", "list.csv")):
        Path("list.csv").write_text("input\n0.nii\n")
        with pytest.raises(MRSynthError, match=cause):
            mrsynth.segment("list.csv", "labels", volumes=table, anatomy_model=anatomy, overwrite=True)
    with pytest.raises(MRSynthError, match="label map"):
        mrsynth.synthesize(inputs, "out", volumes="w.csv")


@pytest.mark.parametrize("writes", range(1, 9))
def test_repeating_completes_the_table_wherever_it_was_killed(cohort, model, monkeypatch, writes):
    def dying(path, content, done=[]):  # noqa: B006
        write(path, content)
        done.append(path)
        if len(done) == writes:
            raise SystemExit

    write = batch_table._write
    monkeypatch.setattr(batch_table, "_write", dying)
    with pytest.raises(SystemExit):
        mrsynth.synthesize(cohort, "out", model=model)
    if writes > 6:
        assert rows("out/batch-t2.csv", "status")[0] == ("done",) and len(rows("out/batch-t2.csv")) == 3
    outcomes = mrsynth.synthesize(cohort, "out", model=model)
    assert rows(outcomes.table, "case", "status") == [(case, "done") for case in "123"]
    assert len({picture for _, picture in pictures(outcomes.sheet)}) == 3


def test_a_repeat_from_elsewhere_or_after_a_move_changes_nothing(tmp_path, cohort, model, monkeypatch):
    def run():
        outcomes = mrsynth.synthesize(sorted(Path("in put").glob("*/*")), "out", model=model)
        return all(skipped(outcomes)), outcomes.table.read_bytes(), outcomes.sheet.read_bytes()

    _, *first = run()
    assert len(rows(mrsynth.synthesize(sorted(cohort), tmp_path / "out", model=model).table)) == 3
    Path("moved").mkdir()
    for folder in ("in put", "out"):
        shutil.move(folder, "moved")
    monkeypatch.chdir("moved")
    assert run() == (True, *first)


@pytest.mark.parametrize("name", ["batch-t2.csv", "batch-t2.html"])
def test_an_edited_table_or_sheet_is_kept(cohort, model, name):
    def edit(outcome):
        with Path("out", name).open("a") as file:
            file.write("my notes")

    with pytest.raises(MRSynthError, match="not as a batch left it"):
        mrsynth.synthesize(cohort, "out", model=model, report=edit)
    before = contents(Path("out"))
    assert len(list(Path("out").glob("*.nii.gz"))) == 3  # the edit cost no result
    assert command(*cohort, "-o", "out", "--model", model) == 1
    assert contents(Path("out")) == before
    Path("out", name).rename("mine")
    assert skipped(mrsynth.synthesize(cohort, "out", model=model)) == [True] * 3
    assert rows("out/batch-t2.csv", "status") == [("done",)] * 3 and len(pictures("out/batch-t2.html")) == 3
    edit(None)
    mrsynth.synthesize(cohort[:2], "out", model=model, overwrite=True)
    assert len(rows("out/batch-t2.csv")) == 2 and b"my notes" not in Path("out", name).read_bytes()


def test_batches_share_a_folder(cohort, model):
    def meanwhile(outcome):
        mrsynth.synthesize([save(Path("other.nii"), head(5)), "mistyped"], "out", model=model)

    first = mrsynth.synthesize(cohort, "out", model=model, report=meanwhile)
    assert [status for (status,) in rows(first.table, "status")] == ["done"] * 4 + ["failed"]
    other = mrsynth.synthesize(cohort, "out", model=identity_model(Path("t1.safetensors"), "ct", "t1"))
    assert other.table.name == "batch-t1.csv"
    Path("out/other_synthetic-t2.nii").unlink()
    assert len(rows(mrsynth.synthesize(cohort, "out", model=model).table)) == 4
    first.table.unlink()
    mrsynth.synthesize(cohort, "out", model=model, spacing=4)  # fails, since the results are there
    assert rows(first.table, "status", "result") == [("earlier", one.output.name) for one in first]
    mrsynth.synthesize(cohort, "out", model=model)
    assert rows(first.table, "status", "error") == [("done", "")] * 3


def test_a_long_sheet_has_pages_and_is_saved_less_often(model, monkeypatch):
    monkeypatch.setattr(batch_table, "CASES_A_PAGE", 2)
    monkeypatch.setattr(batch_table, "MOST_SAVES", 2)
    inputs, done = [save(Path(f"{seed}.nii"), head(seed)) for seed in range(5)], []

    def count(outcome):
        done.append(rows("out/batch-t2.csv", "status").count(("done",)))

    mrsynth.synthesize(inputs, "out", model=model, report=count)
    assert done == [0, 0, 3, 3, 3]
    pages = [Path(f"out/batch-t2{page}.html") for page in ("", ".2", ".3")]
    assert [[case for case, _ in pictures(page)] for page in pages] == [["1", "2"], ["3", "4"], ["5"]]
    assert [re.findall('href="(.*?)"', page.read_text("utf-8")) for page in pages] == [
        [pages[1].name],
        [pages[2].name],
        [],
    ]
    mrsynth.synthesize(inputs[:2], "out", model=model, overwrite=True)
    assert list(Path("out").glob("*.html")) == pages[:1]
    assert len(list(Path("out").glob(".*/*.jpg"))) == 2


def test_a_list_names_each_inputs_series(model):
    for folder in ("lists/a", "lists/b"):
        save_series(Path(folder))
        save_series(Path(folder), seed=1, prefix="B", SeriesNumber=3)
    listing = Path("lists/list.csv")
    listing.write_text("Input\na\nb\n")
    assert command(listing, "-o", "out", "--model", model) == 1
    assert all("several series" in error for (error,) in rows("out/batch-t2.csv", "error"))
    listing.write_text("My study\n\nSubject;Path;Series number\nx;b;2\ny;a;3,0\nx;b;3\nx;b;3\n")
    assert command(listing, "-o", "out", "--model", model) == 0
    assert rows("out/batch-t2.csv", "case", "series", "result") == [
        ("1", "3", "a_synthetic-t2.nii.gz"),
        ("2", "2", "b_series-2_synthetic-t2.nii.gz"),
        ("3", "3", "b_series-3_synthetic-t2.nii.gz"),
    ]
    again = mrsynth.synthesize([("lists/b", 2.0), "lists/a", ("lists/b", np.nan)], "out", model=model, series="3")
    assert skipped(again) == [True] * 3
    two, *threes = (sitk.Hash(mrsynth.read_volume(one.output)) for one in again)
    assert two != threes[0] == threes[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.nii\nb.nii\n", "no 'input' column"),
        ("input,series\n,3\n", "line 2 names a series"),
        ("input\n", "no inputs"),
        ('input\n"a.nii\nb.nii\n', "quote"),
    ],
)
def test_a_bad_list_is_refused(model, text, cause):
    Path("list.csv").write_text(text)
    with pytest.raises(MRSynthError, match=cause):
        mrsynth.synthesize("list.csv", "out", model=model)


@pytest.mark.parametrize("stored", ["LPS", "RAI", "PIR"])
def test_a_picture_shows_left_and_front_where_they_are(stored):
    z, y, x = np.mgrid[-60:61:4, -88:89:4, -80:81:4]
    inside = (x / 60) ** 2 + (y / 70) ** 2 + (z / 55) ** 2 < 1
    marked = inside & (x > 4) & (y < -4) | inside & (x > 4) & (z > 20)  # left, and in front or above

    def image(voxels):
        volume = sitk.GetImageFromArray(voxels)
        volume.SetSpacing((4, 4, 4))
        return sitk.DICOMOrient(volume, stored)

    ct = image(np.where(inside, 30.0, np.where((x > 70) & (y < -78), 1000, -1000)))  # with writing in a corner
    labels = image(np.where(marked, 3, 24 * inside).astype(np.uint8))
    picture = np.asarray(Image.open(io.BytesIO(case_picture(ct, Contrast("ct"), None, labels)))).astype(int)
    picture = picture[-PIXELS:]
    assert picture[20:, :PIXELS].max() < 160
    _, *planes = np.split(picture[..., 0] - picture[..., 1] > 30, 4, axis=1)
    axial, coronal, sagittal = (np.argwhere(red).mean(axis=0) - PIXELS / 2 for red in planes)
    assert axial[0] < -10 < 10 < axial[1] and coronal[0] < -10 < 10 < coronal[1] and max(sagittal) < -3
