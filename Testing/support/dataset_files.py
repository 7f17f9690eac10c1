"""Datasets for tests that read no voxels."""

import numpy as np

from mrsynth.datasets.find import require_cases, survey
from Testing.support.dicom_series import write_series


def find_cases(*arguments, **options):
    return require_cases(survey(*arguments, **options))


def make(root, *names):
    """Files that hold only their own name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name, encoding="utf-8")
    return root


def pairs_in(*folders):
    return [f"{folder}/{contrast}.nii" for folder in folders for contrast in ("ct", "t2")]


def series(folder, description, date="20200102", modality="CT", slices=5, patient="P1", **attributes):
    values = np.arange(slices * 16).reshape(slices, 4, 4)
    header = {"Modality": modality, "PatientID": patient, "PatientName": "", "StudyInstanceUID": f"2.25.{date}"}
    write_series(folder, values, SeriesDescription=description, StudyDate=date, **header | attributes)


def found(paths, root, source="ct", target="t2", **options):
    """Each case's paths by contrast."""
    return {
        case.name: {contrast: scan.path.relative_to(root).as_posix() for contrast, scan in case.scans.items()}
        for case in find_cases(paths, source, target, **options)
    }


def hospital_export(root):
    """A folder for each series of two patients."""
    series(root / "1", "Head", slices=6, ConvolutionKernel="H31s")
    series(root / "2", "Head", slices=7, ConvolutionKernel="H70h")
    series(root / "3", "Head", slices=7, ContrastBolusAgent="Iohexol")
    series(root / "4", "Head thick")
    series(root / "5", "T2", "20200103", "MR", InversionTime=2500, EchoTime=100)
    series(root / "6", "t2_tse near", "20200110", "MR")
    series(root / "7", "t2_tse far", "20200125", "MR")
    series(root / "7b", "pd_t2_tse", "20200102", "MR", EchoTime=12, RepetitionTime=3000)
    series(root / "8", "Head later", "20230101")
    series(root / "9", "t2_tse other", "20230101", "MR", patient="P2")
    return root


def scan_names(cases):
    return [{name: scan.name for name, scan in case.scans.items() if name in ("ct", "t2")} for case in cases]
