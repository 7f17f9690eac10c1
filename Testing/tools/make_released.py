"""Make Testing/released/VERSION with a release's own code. Do it once for each release, and never change them.

    git archive RELEASE MRSynthesis | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/MRSynthesis python Testing/tools/make_released.py

It replaces that copy's bundled CT network by a tiny one, since a run that starts from the real one would be too large.
make_released_scene.py then adds a Slicer scene.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import SimpleITK as sitk

import mrsynth
from mrsynth.evaluation.blinding import StudyCase, prepare_study
from mrsynth.evaluation.study import Study
from mrsynth.models.catalogue import find_model
from mrsynth.testing.phantom import head_phantom

HERE = Path(__file__).parents[1] / "released"
WORK = Path("/tmp/study")  # caches hold the paths of their scans
SLICES = {"slices.size": 32, "slices.pixel_mm": 7.0, "registration": "none"}
UNET = SLICES | {"network.widths": [2, 2], "options.crop": 32}
PIX2PIX = SLICES | {"network.width": 1, "network.levels": 2, "options.discriminator_width": 1}
RECIPE = """base = "unet"
iterations = 4
balance = "patients"
registration = "none"

[network]
widths = [2, 2]

[slices]
size = 32
pixel_mm = 7.0
ct_scale = "ct-full"

[options]
crop = 32
"""

STOPPED = {
    "unet": ("scans", {"recipe": "unet", "changes": UNET}),
    "simulated": ("scans", {"recipe": "unet-simulated-ct", "changes": UNET}),
    "fine-tuned": ("scans", {"recipe": "unet", "changes": UNET, "start_from": "ct-t2"}),
    "pix2pix": ("cache", {"recipe": "pix2pix-256", "changes": PIX2PIX}),
}
"""Each run's dataset and arguments. It is stopped after two of its four iterations."""


def write_scans(folder):
    for contrast in ("ct", "t1", "t2"):
        image = sitk.GetImageFromArray(head_phantom(contrast, (3, 72, 60), (10.0, 3.2, 3.2)).astype("int16"))
        image.SetSpacing((3.2, 3.2, 10.0))
        (folder / "a").mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(image, folder / "a" / f"{contrast}.nii.gz")


def stop(name, dataset, options):
    def progress(share, step):
        if step.startswith("Iteration 1 "):
            (WORK / name / "stop").touch()

    with suppress(mrsynth.MRSynthError):
        mrsynth.train(WORK / dataset, WORK / name, iterations=4, device="cpu", progress=progress, **options)
    assert (WORK / name / "checkpoint.safetensors").exists()


def write_study(scans):
    """Five trials. One reader has answered them all, and another the first two."""
    ct, t2, synthetic = map(sitk.ReadImage, (scans / "a/ct.nii.gz", scans / "a/t2.nii.gz", WORK / "synthetic.nii.gz"))
    prepare_study([StudyCase(ct, t2, {"tiny": synthetic}, "aligned")] * 2, WORK / "study", detections=4, ratings=1)
    for reader, answers in (("A", ["synthetic"] * 4 + [{"overall": 7}]), ("B", ["acquired"] * 2)):
        study = Study(WORK / "study", reader)
        for answer in answers:
            study.answer(study.current(), answer)


def write_cache_for_bundled_model(scans):
    """Its slices have the real model's size, so it is kept zipped."""
    mrsynth.prepare(scans, WORK / "from-ct-t2", start_from="ct-t2", changes={"registration": "none"})
    shutil.make_archive(WORK / "from-ct-t2", "zip", WORK / "from-ct-t2")
    shutil.rmtree(WORK / "from-ct-t2")


def main():
    if not (HERE / "scans").exists():
        write_scans(HERE / "scans")
    scans = shutil.copytree(HERE / "scans", WORK / "scans")
    learning = UNET | {"network.widths": [6, 8], "options.learning_rate": 2e-2}
    model = mrsynth.train(scans, WORK / "finished", changes=learning, iterations=60, device="cpu")
    mrsynth.synthesize(scans / "a/ct.nii.gz", WORK / "synthetic.nii.gz", model=model, device="cpu")
    write_study(scans)
    write_cache_for_bundled_model(scans)
    (WORK / "recipe.toml").write_text(RECIPE)
    first = mrsynth.train(scans, WORK / "first", recipe="unet-simulated-ct", changes=UNET, iterations=1, device="cpu")
    bundled = find_model("ct-t2").path
    bundled.unlink()
    shutil.copyfile(first, bundled.with_stem("ct-t2"))
    mrsynth.prepare(scans, WORK / "cache", source="t1", recipe="pix2pix-256", changes=PIX2PIX)
    for name, (dataset, options) in STOPPED.items():
        stop(name, dataset, options)
    for spare in ("scans", "first", "finished/cache", "finished/samples"):
        shutil.rmtree(WORK / spare)
    (WORK / "finished/checkpoint.safetensors").unlink()
    for spare in (*WORK.glob("*/report.html"), *WORK.glob("*/samples/*")):
        spare.unlink()
    shutil.move(WORK, HERE / mrsynth.__version__)


if __name__ == "__main__":
    main()
