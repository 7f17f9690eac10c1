"""Patients are dealt into splits and folds."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.splits import assign_folds, assign_splits


@given(st.integers(1, 60), st.integers(0, 5))
def test_splits(pairs, lone):
    paired = {f"p{number}" for number in range(pairs)}
    splits = assign_splits(dict.fromkeys([*paired, *map(str, range(lone))], ""), paired, 0.1, 0.1)
    counts = {split: list(splits.values()).count(split) for split in ("validation", "test")}
    assert counts == {"validation": max(pairs // 10, pairs > 2), "test": pairs // 10}
    assert {name for name, split in splits.items() if split != "train"} < paired


def test_given_splits_stand():
    given = {"a": "validation", "b": "train", "c": "", "d": ""}
    assert assign_splits(given, set(given), 0.5, 0) == given | {"c": "train", "d": "train"}


def test_subjects_that_share_a_scan_share_a_split(caplog):
    names = [f"p{number}" for number in range(20)]
    contents = {name: {f"ct{number // 2}", f"t2-{name}"} for number, name in enumerate(names)}
    splits = assign_splits(dict.fromkeys(names, ""), set(names), 0.3, 0.3, contents)
    assert [splits[name] for name in names[::2]] == [splits[name] for name in names[1::2]]
    assert list(splits.values()).count("test") == 6
    assert "p0 and p1 hold the same scan" in caplog.text
    with pytest.raises(MRSynthError, match="p0 in the train split and p1 in the test split hold the same scan"):
        assign_splits({"p0": "train", "p1": "test"}, set(names[:2]), 0, 0, contents)


@given(st.integers(2, 30), st.integers(2, 6))
def test_each_paired_patient_is_left_out_of_one_fold(pairs, folds):
    paired = {f"p{number}" for number in range(pairs)}
    named = dict.fromkeys(paired, "train") | {"lone": "", "held": "test", "copy": ""}
    arguments = (named, paired | {"held", "copy"}, 0.1, folds, {"p0": ["x"], "copy": ["x"]})
    if folds > pairs:
        with pytest.raises(MRSynthError, match=f"{folds} folds and {pairs} such patients"):
            assign_folds(*arguments)
        return
    result = assign_folds(*arguments)
    left_out = [[name for name in paired if splits[name] == "test"] for splits in result]
    assert sorted(name for names in left_out for name in names) == sorted(paired)
    assert max(map(len, left_out)) - min(map(len, left_out)) <= 1
    for splits, names in zip(result, left_out, strict=True):
        assert (splits["lone"], splits["held"], splits["copy"]) == ("train", "test", splits["p0"])
        assert ("validation" in splits.values()) == (pairs - len(names) >= 3)
