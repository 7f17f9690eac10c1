"""Make the files of this folder with a release's own code. Do it once for each release, and never change them.

    git archive RELEASE MRSynthesis | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/MRSynthesis python Testing/tools/make_released.py

It replaces that copy's bundled ct-t2 by a tiny model, since a run that starts from the real one would be too large.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import SimpleITK as sitk

import mrsynth
from mrsynth.models.catalogue import BUNDLED_FOLDER
from mrsynth.testing.phantom import head_phantom

HERE = Path(__file__).parents[1] / "released"
WORK = Path("/tmp/study")  # caches hold the paths of their scans
SLICES = {"slices.size": 32, "slices.pixel_mm": 7.0, "registration": "none"}
UNET = SLICES | {"network.widths": [2, 2], "options.crop": 32}
PIX2PIX = SLICES | {"network.width": 1, "network.levels": 2, "options.discriminator_width": 1}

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


def main():
    if not (HERE / "scans").exists():
        write_scans(HERE / "scans")
    scans = shutil.copytree(HERE / "scans", WORK / "scans")
    learning = UNET | {"network.widths": [6, 8], "options.learning_rate": 2e-2}
    model = mrsynth.train(scans, WORK / "finished", changes=learning, iterations=60, device="cpu")
    mrsynth.synthesize(scans / "a/ct.nii.gz", WORK / "synthetic.nii.gz", model=model, device="cpu")
    first = mrsynth.train(scans, WORK / "first", recipe="unet-simulated-ct", changes=UNET, iterations=1, device="cpu")
    shutil.copyfile(first, BUNDLED_FOLDER / "ct-t2.safetensors")
    mrsynth.prepare(scans, WORK / "cache", source="t1", recipe="pix2pix-256", changes=PIX2PIX)
    for name, (dataset, options) in STOPPED.items():
        stop(name, dataset, options)
    for spare in ("scans", "first", "finished/cache", "finished/samples"):
        shutil.rmtree(WORK / spare)
    (WORK / "finished/checkpoint.safetensors").unlink()
    shutil.move(WORK, HERE / mrsynth.__version__)


if __name__ == "__main__":
    main()
