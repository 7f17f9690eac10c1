"""Starts the host before any test module imports `qt` or the extension."""

import sys
import tempfile

import pytest

from Testing.host.application import start

HOST = start()
HOST.load_module("MRSynthesis")  # as Slicer does when it starts


def keep_worker(monkeypatch):
    from MRSynthesisLib.jobs import shared_runner

    monkeypatch.setattr(shared_runner().worker, "stop", lambda: None)
    monkeypatch.setattr(shared_runner().worker, "wait_for_exit", lambda: None)


@pytest.fixture
def warm_worker(monkeypatch):
    """For a test that closes the scene: the next one need not import torch again."""
    keep_worker(monkeypatch)


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path_factory):
    """A test fails on any exception in a slot or an observer, on any VTK error, and on any temporary file left."""
    import slicer

    from MRSynthesisLib.jobs import shared_runner

    monkeypatch.setattr(sys, "excepthook", HOST.catch_exception)
    monkeypatch.setattr(sys, "executable", HOST.launcher())
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path_factory.mktemp("temporary é")))
    yield HOST
    # Closing the scene or the panel ends the worker, and most tests may as well share a warm one.
    with monkeypatch.context() as patch:
        HOST.wait_until(lambda: not shared_runner().busy)
        keep_worker(patch)
        HOST.close_panels()
        slicer.mrmlScene.Clear(0)
    HOST.layout_manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    slicer.dicomDatabase.isOpen = False
    exceptions, answers = HOST.exceptions[:], HOST.dialogs.answers[:]
    for record in (
        HOST.exceptions,
        HOST.dialogs.shown,
        HOST.dialogs.answers,
        HOST.installers.installed,
        HOST.dicom_files,
        HOST.imported,
    ):
        record.clear()
    errors = HOST.take_errors()
    if exceptions:
        raise exceptions[0]
    assert (errors, answers, list(temporary.glob(".mrsynth*"))) == ("", [], [])


@pytest.fixture(scope="session", autouse=True)
def end_worker():
    yield
    HOST.application.aboutToQuit.emit()


@pytest.fixture
def model(user_models):
    """A tiny CT model in the user's folder, named "tiny"."""
    from Testing.support.models import identity_model

    return identity_model(user_models / "tiny.safetensors")


@pytest.fixture
def panel(host, model):
    return host.open_panel("MRSynthesis").panel


@pytest.fixture
def logic(host):
    from MRSynthesis import MRSynthesisLogic

    return MRSynthesisLogic()
