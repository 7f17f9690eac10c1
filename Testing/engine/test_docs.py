"""The docs' examples run, on drawn heads that bear the names that they use, and the docs' links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from mrsynth.cli import build_parser, main
from mrsynth.volumes.files import read_provenance, write_volume
from Testing.models import phantom_image

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for name, text in found if re.fullmatch(language, name)]


def commands(page):
    lines = [line for block in blocks(page, "sh|") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(("mrsynth ", "./run synth"))]


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for contrast in ("ct", "t1", "t2"):
        image = phantom_image(contrast, (12, 112, 96), (10.0, 2.0, 2.0))
        for folder in (".", "cohort/1", "scans/1", "s01"):
            write_volume(image, Path(folder, f"{contrast}.nii.gz"))


def test_the_command_and_api_examples_run(scans):
    page = ROOT / "docs" / "commands.md"

    assert [main(command) for command in commands(page)] == [0] * 4
    for script in blocks(page, "python"):
        exec(script, {})

    for name in ("synthetic-t2.nii.gz", "expected-error.nii.gz", "from-t1.nrrd", "series", "in-memory.nii.gz"):
        assert read_provenance(Path(name))


def test_the_review_examples_run(scans):
    page = ROOT / "docs" / "review.md"
    main(["synthesize", "ct.nii.gz", "-o", "synthetic.nii.gz"])
    train, _ = commands(ROOT / "docs" / "training.md")[:2]
    assert main([*train, "--iterations", "2", "--set", "batch=2", "-o", "runs/mine"]) == 0

    assert [main(command) for command in commands(page)] == [0] * 3
    for script in blocks(page, "python"):
        exec(script, {})

    assert all(Path(name).exists() for name in ("ct-to-t2.tfm", "case.html", "models.csv", "study/key.json"))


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
