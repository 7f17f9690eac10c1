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
from Testing.support.anatomy_models import wild_anatomy_model
from Testing.support.dicom_series import write_series
from Testing.support.models import identity_model, phantom_image
from Testing.support.paired_slices import write_slices
from Testing.support.training_data import SMALL

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


RELEASED = Path(__file__).with_name("examples-0.3.0.md").read_text(encoding="utf-8")
RELEASED_PAGES = dict(section.split("\n", 1) for section in RELEASED.split("\n## ")[1:])


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [block for name, block in found if re.fullmatch(language, name)]


def commands(text):
    lines = [line for block in blocks(text, "sh|") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(("mrsynth ", "./run synth"))]


def shortened(command):
    """Training, at a size that takes a moment. A model or a run that it starts from keeps its network."""
    if command[0] not in ("train", "prepare") or "--dry-run" in command:
        return command
    options = build_parser().parse_args(command)
    settings = SMALL.get(options.recipe or "unet", {})
    if options.start_from:
        settings = {"registration": "none", "batch": 1, "options.crop": 32}
    words = [*command, *(f"--set={name}={value}" for name, value in settings.items())]
    if command[0] == "train":
        words += ["--iterations", "1", "--device", "cpu", *(["--folds", "2"] if options.folds else [])]
    return words


def head(contrast, seed=0):
    return phantom_image(contrast, (12, 112, 96), (10.0, 2.0, 2.0), seed)


def run_examples(text):
    """Each command of a page, as a shell would give it, and then each script that needs no outside tool."""
    if listed := [block for block in blocks(text, "csv") if block.startswith("input,")]:
        Path("list.csv").write_text(listed[0], encoding="utf-8")
    for command in commands(text):
        assert main(shortened(command)) == 0, command
    for script in blocks(text, "python"):
        if "import ants" not in script:
            exec(script, {})


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for contrast in ("ct", "t1", "t2"):
        for folder in (".", "cohort/1", "study/s01"):
            write_volume(head(contrast), Path(folder, f"{contrast}.nii.gz"))
    write_volume(head("ct", 1), Path("study/s02/ct.nii.gz"))
    shutil.copy("t2.nii.gz", "acquired-t2.nii.gz")
    for folder in ("CD", "DICOM_FOLDER"):
        write_series(Path(folder), sitk.GetArrayFromImage(head("ct")), np.arange(12) * 10.0, spacing=(2.0, 2.0))
    write_slices("scans", ("t1", "flair", "t2"), 2)
    identity_model(Path("runs/flair/model.safetensors"), "t1+t2", "flair")


@pytest.mark.parametrize(
    ("page", "results"),
    [
        ("commands.md", ["expected-error.nii.gz", "synthetic-flair.nii.gz", "series", "in-memory.nii.gz"]),
        ("outputs.md", ["synthetic-series"]),
    ],
)
def test_the_examples_make_marked_images(scans, page, results):
    run_examples(text_of(page))
    assert all(read_provenance(Path(name)) for name in results)


@pytest.mark.parametrize(
    ("page", "result"), [("datasets.md", "cache/manifest.csv"), ("registration.md", "ct-to-t2.tfm")]
)
def test_the_other_pages_examples_run(scans, page, result):
    run_examples(text_of(page))
    assert Path(result).exists()


def test_a_folder_of_cts_becomes_volumes_and_a_t1_on_a_template(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = wild_anatomy_model(tmp_path / "anatomy.safetensors", spread=0)  # much quicker than the bundled one
    monkeypatch.setattr("mrsynth.models.anatomy.BUNDLED_ANATOMY", small)
    for folder, ct in (("cts/s01", head("ct")), ("unzipped", head("ct", 1)[:, :, 5:7])):
        write_series(Path(folder), sitk.GetArrayFromImage(ct), np.arange(ct.GetDepth()) * 10.0, spacing=(2.0, 2.0))
    shutil.make_archive("cts/s02", "zip", "unzipped")
    template = head("t1")
    template.SetSpacing([1.1 * mm for mm in template.GetSpacing()])
    write_volume(template, Path("mni.nii.gz"))
    run_examples(text_of("volumes.md"))
    header, *rows = Path("volumes.csv").read_text(encoding="utf-8").splitlines()
    assert len(rows) == 2 and {*re.findall(r"`(\w+_ml)`", text_of("volumes.md"))} < {*header.split(",")}
    assert read_provenance(Path("s01_synthetic-t1_mni.nii.gz")).contrast == "t1"
    assert all(Path(name).exists() for name in re.findall(r'"(t1/.*?)"', text_of("volumes.md")))


# The rebuilding of the bundled models needs the public datasets, so its commands are only parsed.
@pytest.mark.parametrize("page", [page for page in RELEASED_PAGES if page != "models"])
def test_the_last_release_s_examples_run(scans, page):
    match page:
        case "files":
            bone = sitk.GetArrayFromImage(head("ct"))
            write_series(
                Path("CD"),
                bone,
                np.arange(12) * 10.0,
                spacing=(2.0, 2.0),
                prefix="B",
                SeriesNumber=3,
                ConvolutionKernel="H70h",
            )
            shutil.make_archive("export", "zip", "CD")
        case "reader-study":
            shutil.rmtree("study")
        case "review":
            shutil.rmtree("cohort")
            shutil.copytree("scans", "cohort")
            identity_model(Path("runs/mine/model.safetensors"))
            mrsynth.synthesize("ct.nii.gz", "synthetic.nii.gz")
        case "study-example":
            write_slices("scans", ("t1",), 2)
        case "training":
            shutil.rmtree("runs")
    before = set(Path().rglob("*"))
    run_examples(RELEASED_PAGES[page])
    assert set(Path().rglob("*")) > before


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
    documented = [
        command
        for text in (RELEASED, *(page.read_text(encoding="utf-8") for page in PAGES))
        for command in commands(text)
    ]

    assert len([build_parser().parse_args(command) for command in documented]) > 15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
