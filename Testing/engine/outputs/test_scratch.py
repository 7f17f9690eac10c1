import subprocess
import sys
from pathlib import Path

import pytest

from mrsynth.outputs.scratch import scratch_folder, sweep

OWNER = """
import pathlib, sys
from mrsynth.outputs.scratch import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "head.nrrd").write_text("voxels")
    print(folder, flush=True)
    sys.stdin.read()
"""


def test_a_folder_is_private_and_goes_after_a_cancel(tmp_path):
    with pytest.raises(KeyboardInterrupt), scratch_folder(tmp_path) as folder:
        (folder / "head.nrrd").write_text("voxels")
        assert sys.platform == "win32" or folder.stat().st_mode & 0o077 == 0
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_sweep_spares_this_process_and_other_folders(tmp_path):
    (tmp_path / "results").mkdir()
    with scratch_folder(tmp_path) as folder:
        sweep(tmp_path)
        assert set(tmp_path.iterdir()) == {folder, tmp_path / "results"}


def test_a_folder_is_swept_only_once_its_owner_is_dead(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], **pipes) as owner:
        folder = Path(owner.stdout.readline().strip())
        sweep(tmp_path)
        assert (folder / "head.nrrd").exists()
        owner.kill()
    assert folder.exists()
    with scratch_folder(tmp_path):
        assert not folder.exists()


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere an open file can be removed")
def test_a_folder_whose_file_was_open_is_swept_later(tmp_path):
    with scratch_folder(tmp_path) as folder:
        file = (folder / "head.nrrd").open("w")
    file.close()
    assert folder.exists()
    sweep(tmp_path)
    assert not folder.exists()
