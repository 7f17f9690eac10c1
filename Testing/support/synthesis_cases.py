"""Small inputs, and helpers, for the tests of `synthesize`."""

import SimpleITK as sitk

from mrsynth.cli import main
from Testing.support.dicom_series import write_series
from Testing.support.models import phantom_image


def head(seed=0, contrast="ct"):
    return phantom_image(contrast, (6, 64, 56), (8.0, 3.6, 3.6), seed)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path


def save_series(folder, seed=0, **attributes):
    return write_series(folder, sitk.GetArrayFromImage(head(seed)), spacing=(3.6, 3.6), **attributes)


def command(*arguments):
    return main(["synthesize", *map(str, arguments)])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def skipped(outcomes):
    assert [outcome.error for outcome in outcomes] == [""] * len(outcomes)
    return [outcome.skipped for outcome in outcomes]
