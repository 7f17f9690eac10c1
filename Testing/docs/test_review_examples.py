"""The examples of docs/evaluation.md run as they are printed, on drawn heads."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest

from mrsynth.cli import main
from mrsynth.volumes.files import write_volume
from Testing.support.models import identity_model, phantom_image
from Testing.support.paired_slices import write_slices
from Testing.support.training_data import SMALL

PAGE = (Path(__file__).parents[2] / "docs" / "evaluation.md").read_text("utf-8")


def commands(in_paper):
    lines = [line for line in PAGE.splitlines() if line.startswith("mrsynth ")]
    return [shlex.split(line)[1:] for line in lines if (" scans " in line) == in_paper]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_review_examples_run():
    write_slices("cohort", ["t2"], 2)
    Path("ct.nii.gz").write_bytes(Path("cohort/s00/ct.nii.gz").read_bytes())
    Path("acquired-t2.nii.gz").write_bytes(Path("cohort/s00/t2.nii.gz").read_bytes())
    identity_model(Path("runs/mine/model.safetensors"))
    assert main(["synthesize", "ct.nii.gz", "-o", "synthetic.nii.gz"]) == 0

    assert [main(command) for command in commands(in_paper=False)] == [0, 0, 0]
    scoring, reader_study = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    exec(scoring, {})
    shutil.rmtree("cohort")
    for contrast in ("ct", "t2"):  # a study always registers, which takes more than one slice
        write_volume(phantom_image(contrast), Path("cohort", "s00", f"{contrast}.nrrd"))
    exec(reader_study, {})
    assert all(Path(name).exists() for name in ("case.html", "models.html", "models-tests.csv", "study-key.json"))


def test_a_study_goes_from_a_folder_through_folds_to_a_latex_table():
    write_slices("scans", ["t1"], 4)
    *trainings, comparison = commands(in_paper=True)
    for command, recipe in zip(trainings, ("unet", "pix2pix-256"), strict=True):
        settings = [f"--set={name}={value}" for name, value in SMALL[recipe].items()]
        assert main([*command, *settings, "--folds", "2", "--iterations", "2", "--device", "cpu"]) == 0
    assert main(comparison) == 0

    with Path("paper/scores.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Region"] == "head"]
    assert [row["Trained on"] for row in rows] == [""] * 4 * 4
    head_table = Path("paper/tables.tex").read_text("utf-8").split(r"\end{table}")[0]
    assert "over 4 patients" in head_table
    for model in ("unet", "pix2pix", "other", "lookup table"):
        mae = sum(float(row["MAE"]) for row in rows if row["Model"] == model) / 4
        assert re.search(rf"^{model} & [^&]*}}{mae:.1f} \$\\pm\$", head_table, re.MULTILINE)
    assert "Worst patient for unet" in Path("paper/report.html").read_text("utf-8")
