"""The worker's life: warm between clicks, and gone without a trace after a cancel, a closed scene or a crash."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import slicer

from mrsynth.core.errors import MRSynthError
from mrsynth.worker.messages import decode
from MRSynthesisLib import jobs
from MRSynthesisLib.jobs import shared_runner
from MRSynthesisLib.worker_process import SCRIPT
from Testing.host import loading
from Testing.host.user import synthesize

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="These tests hold and probe processes with signals.")


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def temporary_files():
    return [path for path in Path(tempfile.gettempdir()).rglob("*") if path.is_file()]


def begin(host, panel):
    """Click, and return once the worker has the volume. It is busy importing torch, or with 400 slices."""
    ct = loading.add_phantom(shape=(400, 128, 112), spacing=(0.36, 1.8, 1.8))
    panel.synthesis.input.setCurrentNode(ct)
    panel.synthesis.select_model("tiny")
    panel.refresh()
    panel.synthesis.button.click()
    job = panel.synthesis.activity.job
    host.wait_until(lambda: job.step)
    assert not job.done and temporary_files() and not panel.synthesis.button.widget.enabled
    assert all(path.parent.stat().st_mode & 0o077 == 0 for path in temporary_files())
    return job, shared_runner().worker.pid


def test_the_second_click_reuses_the_worker(panel):
    ct = loading.add_phantom()
    synthesize(panel, ct)
    pid = shared_runner().worker.pid
    synthesize(panel, ct)
    assert shared_runner().worker.pid == pid and alive(pid) and not temporary_files()
    assert not panel.synthesis.activity.bar.visible


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("cancel", "Cancelled."),
        ("close", "Cancelled, because the scene was closed."),
        ("crash", "Segmentation fault"),
        ("kill", "run out of memory"),
    ],
)
def test_an_interrupted_job_leaves_nothing(host, panel, event, message):
    job, pid = begin(host, panel)
    before = [] if event == "close" else slicer.util.getNodesByClass("vtkMRMLVolumeNode")
    {
        "cancel": panel.synthesis.activity.cancel.click,
        "close": lambda: slicer.mrmlScene.Clear(0),
        "crash": lambda: os.kill(pid, signal.SIGSEGV),
        "kill": lambda: os.kill(pid, signal.SIGKILL),
    }[event]()
    with pytest.raises(MRSynthError):
        job.wait()
    assert message in panel.synthesis.activity.message.text
    assert not alive(pid) and not shared_runner().worker.running and not temporary_files()
    assert slicer.util.getNodesByClass("vtkMRMLVolumeNode") == before
    host.wait_until(lambda: not slicer.mrmlScene.IsBatchProcessing())
    assert synthesize(panel, loading.add_phantom()).GetImageData()


def test_removing_the_input_meanwhile_leaves_no_result(host, panel):
    job, _ = begin(host, panel)
    slicer.mrmlScene.RemoveNode(panel.synthesis.input.currentNode())
    with pytest.raises(MRSynthError, match="removed or changed"):
        job.wait()
    assert not slicer.util.getNodesByClass("vtkMRMLVolumeNode")


def test_a_queued_job_can_be_cancelled_alone(logic, model):
    ct = loading.add_phantom()
    first, second, third = (logic.synthesize(ct, model, expected_error=False) for _ in range(3))
    second.cancel()
    assert third.wait() is not first.wait() and str(second.error) == "Cancelled."
    assert len(slicer.util.getNodesByClass("vtkMRMLVolumeNode")) == 3


def test_unloading_the_module_ends_the_worker_at_once(host, panel):
    job, pid = begin(host, panel)
    host.close_panels()
    assert job.done and not alive(pid) and not temporary_files()


def test_cancelling_a_worker_that_is_still_starting(host, logic, model):
    logic.runner.shut_down()
    job = logic.synthesize(loading.add_phantom(), model)
    while not logic.runner.worker.running:
        slicer.app.processEvents()
    job.cancel()
    with pytest.raises(MRSynthError, match="Cancelled"):
        job.wait()
    assert not logic.runner.worker.running


def test_an_idle_worker_ends(host, logic, model, monkeypatch):
    monkeypatch.setattr(jobs, "IDLE_MS", 50)
    logic.choose_model(loading.add_phantom()).wait()
    pid = logic.runner.worker.pid
    host.wait_until(lambda: not logic.runner.worker.running, 30)
    assert not alive(pid)


def test_a_worker_that_cannot_start(logic, model, monkeypatch, tmp_path):
    logic.runner.shut_down()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with pytest.raises(MRSynthError, match="absent, could not be started"):
        logic.synthesize(loading.add_phantom(), model).wait()


def test_a_broken_onnxruntime_is_named(panel, logic, monkeypatch, tmp_path):
    logic.runner.shut_down()
    (tmp_path / "onnxruntime.py").write_text("print('noise'); raise OSError('[WinError 1114] c10.dll failed to load')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(MRSynthError):
        synthesize(panel, loading.add_phantom())
    assert "package onnxruntime cannot be loaded ([WinError 1114] c10.dll" in panel.synthesis.activity.message.text
    assert not logic.runner.worker.running


def test_the_worker_runs_its_own_engine_and_ends_with_its_input(tmp_path):
    (tmp_path / "mrsynth.py").write_text("raise SystemExit('The engine that pip installed')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, SCRIPT], input=b"", capture_output=True, env=environment, timeout=180)
    assert done.returncode == 0 and list(decode(done.stdout)) == ["pid"]
