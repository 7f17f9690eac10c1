"""Notices, refusals, and how the command words them."""

import pickle
import pkgutil
from importlib import import_module

import pytest
import torch

import mrsynth
from mrsynth.cli.terminal import error_line, with_hint
from mrsynth.core.devices import has_fast_bfloat16
from mrsynth.core.errors import Hint, MRSynthError, is_out_of_memory
from mrsynth.core.notices import FailedCheck, Notice, Severity, allowed_codes, enforce, fault

FOUND = [Notice("noisy", "Noisy."), fault("mirrored", "Mirrored."), fault("two-patients", "Two.")]


def test_a_code_passes_its_own_fault_and_no_other():
    with pytest.raises(FailedCheck) as refusal:
        enforce(FOUND, allowed_codes("mirrored"))
    assert refusal.value.codes == ("two-patients",)
    assert error_line(refusal.value) == "mrsynth: Two. To go on anyway, add --allow two-patients"


@pytest.mark.parametrize("allow", [allowed_codes(force=True), allowed_codes(["two-patients", "mirrored"])])
def test_a_passed_fault_leaves_a_warning(allow):
    warnings = enforce(FOUND, allow)
    assert warnings == ("Forced: Mirrored.", "Forced: Two.", "Noisy.")
    assert [(one.code, one.severity) for one in enforce(warnings)] == [
        ("mirrored", Severity.FORCED),
        ("two-patients", Severity.FORCED),
        ("noisy", Severity.WARNING),
    ]


def test_a_hint_s_value_stays_one_word_of_a_command():
    assert with_hint("No.", Hint("layout", "read it", "{a} b")) == "No. To read it, add --layout '{a} b'"


def kinds_of(error):
    return {error}.union(*map(kinds_of, error.__subclasses__()))


def test_every_error_survives_pickling():
    for module in pkgutil.walk_packages(mrsynth.__path__, "mrsynth."):
        if module.name != "mrsynth.__main__":
            import_module(module.name)
    for kind in kinds_of(MRSynthError):
        error = kind.__new__(kind)
        MRSynthError.__init__(error, "The cause.", hint=Hint("series", "choose one"))
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), copy.hint) == (kind, "The cause.", error.hint)
    copy = pickle.loads(pickle.dumps(FailedCheck(FOUND[1:])))
    assert [one.to_dict() for one in copy.notices] == [one.to_dict() for one in FOUND[1:]]


@pytest.mark.parametrize("words", ["DefaultCPUAllocator: not enough memory", "SimpleITK Resample: bad allocation"])
def test_windows_words_for_a_failed_allocation_are_known(words):
    assert is_out_of_memory(RuntimeError(words))


def test_the_environment_can_choose_the_precision(monkeypatch):
    for precision in ("float32", "bfloat16"):
        monkeypatch.setenv("MRSYNTH_PRECISION", precision)
        assert has_fast_bfloat16(torch.device("cpu")) == (precision == "bfloat16")
    monkeypatch.setenv("MRSYNTH_PRECISION", "half")
    with pytest.raises(MRSynthError, match="float32 or bfloat16"):
        has_fast_bfloat16(torch.device("cpu"))
