"""The docs' examples run, on drawn heads that bear the names that they use, and the docs' links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import mrsynth
from mrsynth.cli import build_parser, main
from mrsynth.models.catalogue import find_model
from mrsynth.volumes.files import read_provenance, write_volume
from Testing.support.dicom_series import write_series
from Testing.support.models import identity_model, phantom_image

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for name, text in found if re.fullmatch(language, name)]


def commands(page):
    lines = [line for block in blocks(page, "sh|") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(("mrsynth ", "./run synth"))]


def head(contrast, seed=0):
    return phantom_image(contrast, (12, 112, 96), (10.0, 2.0, 2.0), seed)


def run_examples(page):
    """Each command of a page, as a shell would give it, and then each script."""
    for command in commands(page):
        assert main(command) == 0, command
    for script in blocks(page, "python"):
        exec(script, {})


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for contrast in ("ct", "t1", "t2"):
        for folder in (".", "cohort/1", "scans/1", "s01", "study/s01"):
            write_volume(head(contrast), Path(folder, f"{contrast}.nii.gz"))
    write_volume(head("ct", 1), Path("study/s02/ct.nii.gz"))
    for folder in ("CD", "s02/DICOM"):
        write_series(Path(folder), sitk.GetArrayFromImage(head("ct")), np.arange(12) * 10.0, spacing=(2.0, 2.0))


def test_the_command_and_api_examples_run(scans):
    identity_model(Path("runs/flair/model.safetensors"), "t1+t2", "flair")
    run_examples(ROOT / "docs" / "commands.md")
    for name in (
        "synthetic-t2.nii.gz",
        "expected-error.nii.gz",
        "synthetic-flair.nii.gz",
        "series",
        "in-memory.nii.gz",
    ):
        assert read_provenance(Path(name))


def test_the_output_examples_run(scans):
    run_examples(ROOT / "docs" / "outputs.md")
    for name in ("synthetic-series", "results/s02_ct_synthetic-t2.nii.gz", "from-python/CD_synthetic-t2.nii.gz"):
        assert read_provenance(Path(name))


@pytest.mark.parametrize(
    ("page", "result"),
    [("datasets.md", "cache/manifest.csv"), ("reader-study.md", "study/key.json")],
)
def test_the_other_pages_examples_run(scans, page, result):
    shutil.rmtree("study")
    run_examples(ROOT / "docs" / page)
    assert Path(result).exists()


def test_the_last_release_s_commands_parse_and_its_scripts_run(scans):
    page = Path(__file__).with_name("examples-0.2.0.md")
    assert len([build_parser().parse_args(command) for command in commands(page)]) == 25
    run_above = [
        script for name in ("commands", "reader-study") for script in blocks(ROOT / "docs" / f"{name}.md", "python")
    ]
    for script in set(blocks(page, "python")).difference(run_above):
        exec(script, {})
    assert read_provenance(Path("results/DICOM_synthetic-t2.nii.gz"))


def test_the_demo_draws_every_target_and_can_be_repeated(tmp_path):
    pytest.importorskip("data_store")
    for _ in range(2):
        volume, picture = mrsynth.demo(tmp_path)
    targets = find_model().description.target_contrasts
    assert sorted(read_provenance(path).contrast for path in tmp_path.glob("*.nrrd")) == sorted(targets)
    with Image.open(picture) as drawn:
        panels = np.split(np.asarray(drawn), 1 + len(targets), axis=1)
    assert min(panel.mean() for panel in panels) > 20
    volume.write_text("the user's own")
    assert main(["demo", "-o", str(tmp_path)]) == 1
    assert volume.read_text() == "the user's own"


def test_every_documented_command_parses():
    documented = [command for page in PAGES for command in commands(page)]

    assert len([build_parser().parse_args(command) for command in documented]) > 15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
