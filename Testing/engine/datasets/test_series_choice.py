"""A dataset and synthesis take the same series of a study."""

import numpy as np
import pytest

from mrsynth.datasets.find import survey
from mrsynth.volumes.dicom.choice import choose_series
from Testing.support.dicom_series import item, write_multiframe, write_series

THICK, THIN = (
    np.zeros((5, 4, 4)),
    np.zeros((9, 4, 4)),
)  # of one place, so that the thin series wins if all else is equal
ORIGINAL = ["ORIGINAL", "PRIMARY", "AXIAL"]


def taken(folder, contrast="ct"):
    """The numbers of the series that synthesis and a dataset take."""
    (case,) = survey([folder], contrast, "pd").cases
    return choose_series(folder, None, contrast).number, choose_series(folder, case.scans[contrast].series).number


def write_thick(folder, **header):
    write_series(folder, THICK, np.arange(5) * 8, prefix="A", **{"SeriesDescription": "Head 5.0"} | header)


def energy(kev):
    characteristics = [item(MonoenergeticEnergyEquivalent=kev)]
    return {"ImageType": [*ORIGINAL, "VMI"], "MultienergyCTCharacteristicsSequence": characteristics}


@pytest.mark.parametrize(
    "worse",
    [
        {"SeriesDescription": "C-Spine 1.0"},
        {"SeriesDescription": "Trauma", "BodyPartExamined": "CHEST"},
        {"SeriesDescription": "Head and spine", "BodyPartExamined": "CSPINE"},
        *({"ConvolutionKernel": kernel} for kernel in ("H50s", "DETAIL", "FC30", "YB", "D", "Qr69")),
        *({"SeriesDescription": words} for words in ("Head with contrast", "Head C+", "Schaedel KM", "CECT", "CTV")),
        {"ContrastBolusAgent": "Iohexol"},
        {"ImageType": [*ORIGINAL, "MAT_SPECIFIC"]},
        {"ImageType": [*ORIGINAL, "MAT_REMOVED"]},
        {"RescaleType": "Z_EFF"},
        {"SeriesDescription": "MonoE 40keV"},
        energy(40.0),
        energy(70.0),
        {"WindowWidth": 2500},
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]},
    ],
    ids=lambda header: str(next(iter(header.values()))),
)
def test_the_plain_ct_of_the_head_is_taken_over_a_thinner_series(tmp_path, worse):
    write_thick(tmp_path)
    write_series(tmp_path, THIN, SeriesNumber=3, **worse)
    assert taken(tmp_path) == ("2", "2")


@pytest.mark.parametrize(
    "as_good",
    [
        *({"ContrastBolusAgent": dummy} for dummy in ("ANONYMIZED", "REMOVED", "N/A", "no contrast")),
        *({"SeriesDescription": words} for words in ("Head without contrast", "Head C-", "Craneo sin contraste")),
        {"ConvolutionKernel": "FC26"},
    ],
    ids=lambda header: str(next(iter(header.values()))),
)
def test_dummies_and_denials_are_no_contrast_agent(tmp_path, as_good):
    write_thick(tmp_path)
    write_series(tmp_path, THIN, SeriesNumber=3, **as_good)
    assert taken(tmp_path) == ("3", "3")


@pytest.mark.parametrize(
    ("groups", "number"),
    [
        ({"CTReconstructionSequence": {"ConvolutionKernel": "X1", "ConvolutionKernelGroup": "BRAIN"}}, "3"),
        ({"CTReconstructionSequence": {"ConvolutionKernel": "X2", "ConvolutionKernelGroup": "BONE"}}, "2"),
        ({"FrameVOILUTSequence": {"WindowWidth": 2500}}, "2"),
        ({"ContrastBolusUsageSequence": {"ContrastBolusAgentAdministered": "YES"}}, "2"),
        ({"ContrastBolusUsageSequence": {"ContrastBolusAgentAdministered": "NO"}}, "3"),
        ({"CTImageFrameTypeSequence": {"FrameType": [*ORIGINAL, "NONE", "EFF_ATOMIC_NUM"]}}, "2"),
        ({"FrameAnatomySequence": {"AnatomicRegionSequence": [item(CodeMeaning="Cervical spine")]}}, "2"),
    ],
)
def test_an_enhanced_file_is_judged_by_its_functional_groups(tmp_path, groups, number):
    write_thick(tmp_path)
    write_multiframe(tmp_path, THIN, groups, SeriesNumber=3)
    assert taken(tmp_path) == (number, number)


def test_the_mr_series_of_the_wanted_contrast_is_taken(tmp_path):
    write_thick(tmp_path, Modality="MR", SeriesDescription="T2 TSE")
    timing = {"MRModifierSequence": {"InversionTimes": [2500.0]}, "MREchoSequence": {"EffectiveEchoTime": 100.0}}
    write_multiframe(tmp_path, THIN, timing, Modality="MR", SeriesNumber=3, SeriesDescription="T2", prefix="3")
    for number, words in ((4, "T1 SE"), (5, "T1 SE +C"), (6, "T2 TSE C-spine")):
        write_series(tmp_path, THIN, prefix=f"{number}-", Modality="MR", SeriesNumber=number, SeriesDescription=words)
    for contrast, number in (("t2", "2"), ("flair", "3"), ("t1", "4"), ("t1ce", "5")):
        assert taken(tmp_path, contrast) == (number, number)


def test_a_ct_of_another_part_is_not_paired_even_if_it_is_the_only_one(tmp_path):
    write_thick(tmp_path, SeriesDescription="Routine", BodyPartExamined="CHEST")
    (entry,) = survey([tmp_path], "ct", "t2").entries
    assert (entry.status, entry.reason) == ("skipped", "not of the head")
