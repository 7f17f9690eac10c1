"""May a path be written, and is the whole result there or none of it."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

import pytest

from mrsynth.core.errors import MRSynthError
from mrsynth.outputs import Folder, Occupied, Outputs, atomic, claimed_folder
from mrsynth.outputs.atomic import write_text
from mrsynth.outputs.scratch import LOCK_NAME, PREFIX, scratch_folder
from Testing.support.held_files import held_open

REPORT, TABLE = "report", "table"
ALBUM = Folder("album", ("index.json", "page-*"), lambda folder: (folder / "index.json").is_file())


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(outputs, texts):
    with outputs.writing() as draft:
        for name, text in texts.items():
            write_text(draft(name), text)


def write(name, text="new", kind=REPORT, **options):
    put(Outputs([(name, kind)], **options), {name: text})


def write_album(folder, text, pages, **options):
    with Outputs([(folder, ALBUM)], **options).writing() as draft:
        for name in ["index.json", *(f"page-{number}" for number in range(pages))]:
            (draft(folder) / name).write_text(text)


def everything():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("name", ["a.html", "deep/er/a.csv"])
def test_nothing_is_replaced_unasked_and_nothing_is_added_to_a_file(name):
    write(name, "first\n")
    with pytest.raises(Occupied, match="exists") as refusal:
        write(name, "first\n")
    assert refusal.value.hint.option == "overwrite"
    write(name, "second\n", overwrite=True)
    assert {path.name: path.read_text() for path in Path(name).parent.iterdir()} == {Path(name).name: "second\n"}


def test_an_empty_file_is_only_a_reserved_name():
    Path("a.html").touch()
    write("a.html")
    assert Path("a.html").read_text() == "new"


def test_an_earlier_folder_of_the_same_kind_is_kept_too():
    write_album("album", "old", 2)
    with pytest.raises(Occupied, match="already holds"):
        write_album("album", "new", 1)
    assert [path.read_text() for path in Path("album").iterdir()] == ["old"] * 3


def test_a_file_that_is_briefly_held_open_is_still_replaced(monkeypatch):
    write("a.html", "old")
    with ExitStack() as holding:
        holding.enter_context(held_open(Path("a.html")))
        monkeypatch.setattr(atomic.time, "sleep", lambda _: holding.close())
        write_text(Path("a.html"), "new")
    assert Path("a.html").read_text() == "new"


def test_a_file_that_stays_open_is_refused_before_the_work_and_waited_for_only_once(monkeypatch):
    write("a.csv", "old")
    monkeypatch.setattr(atomic.time, "sleep", (pauses := []).append)
    with held_open(Path("a.csv")):
        for _ in range(2):
            with pytest.raises(atomic.InUse, match=r"a\.csv: another program has it open"):
                Outputs([("a.csv", TABLE)], overwrite=True)
    assert sum(pauses) == sum(atomic.RENAME_PAUSES)
    write("a.csv", overwrite=True)
    assert everything() == {"a.csv": b"new"}


def test_an_open_file_keeps_all_of_its_folder_as_it_was(monkeypatch):
    write_album("album", "old", 3)
    monkeypatch.setattr(atomic, "RENAME_PAUSES", (0,))
    before = everything()
    with held_open(Path("album/page-2")), pytest.raises(atomic.InUse, match=r"write album.page-2: another"):
        write_album("album", "new", 1, overwrite=True)
    assert everything() == before


def test_a_killed_draft_in_a_higher_folder_is_swept():
    Path("out").mkdir()
    Path(f"{PREFIX}killed").mkdir()
    Path(f"{PREFIX}killed", LOCK_NAME).write_text("1")
    write("out/a.html")
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_an_input_is_never_replaced():
    write("a.html")
    os.link("a.html", "b.html")
    write_album("album", "old", 1)
    with pytest.raises(MRSynthError, match="also an input"):
        write("b.html", inputs=[None, "a.html"], overwrite=True)
    with pytest.raises(MRSynthError, match="also an input"):
        write_album("album", "new", 1, inputs=["album/page-0"], overwrite=True)


@pytest.mark.parametrize(
    "name", ["file/a.html", "folder", "loop/a.html", "n" * 300 + "/a.html", "pipe.html", "new/../file", ""]
)
def test_a_destination_that_cannot_be_written_is_refused_before_the_work(name):
    Path("file").write_text("mine")
    Path("folder").mkdir()
    if name.startswith("loop"):
        Path("loop").symlink_to("loop")
    if ".." in name and sys.platform == "win32":
        pytest.skip("Windows takes .. out of a path before it looks for any folder")
    getattr(os, "mkfifo", os.mkdir)("pipe.html")  # Windows has no such pipes
    before = everything()
    with pytest.raises(MRSynthError) as refusal:
        Outputs([(name, REPORT)], overwrite=True)
    assert "scratch" not in str(refusal.value)
    assert everything() == before


def test_two_outputs_cannot_share_a_path():
    with pytest.raises(MRSynthError, match="report and the table cannot both"):
        Outputs([("a.md", REPORT), ("x/../A.md", TABLE)])


def test_a_link_to_nothing_needs_overwrite():
    Path("loop.html").symlink_to("loop.html")
    with pytest.raises(Occupied):
        write("loop.html")
    write("loop.html", overwrite=True)
    assert everything() == {"loop.html": b"new"}


def test_a_protected_result_is_replaced_if_asked_and_stays_protected():
    write("kept.html", "old")
    Path("kept.html").chmod(0o400)
    mode = Path("kept.html").stat().st_mode
    write("kept.html", overwrite=True)
    assert everything() == {"kept.html": b"new"}
    assert Path("kept.html").stat().st_mode == mode


def test_of_several_commands_at_once_exactly_one_writes():
    ready = Barrier(6)

    def command(number):
        outputs = Outputs([("out/a.html", REPORT), ("out/b.html", REPORT)])
        ready.wait()
        try:
            put(outputs, {"out/a.html": str(number), "out/b.html": str(number)})
        except Occupied:
            return None
        return str(number)

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(command, range(6)))
    assert [path.read_text()[0] for path in Path("out").iterdir()] == [winner, winner]


def test_a_failed_draft_leaves_nothing_and_names_the_destination():
    outputs = Outputs([("new/a.html", REPORT), ("new/b.html", REPORT)])
    with pytest.raises(MRSynthError, match=r"^Cannot write new.b.html: No space left"), outputs.writing() as draft:
        write_text(draft("new/a.html"), "fine")
        draft("new/b.html")
        raise OSError("wrapped, with a traceback") from OSError(errno.ENOSPC, "No space left on device")
    assert not everything()


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("pages", [1, 5])
def test_a_failure_or_ctrl_c_at_any_rename_leaves_all_old_or_all_new(monkeypatch, links, pages):
    def interfere(at, event):
        calls = iter(range(99))

        def replace(source, target):
            if next(calls) == at:
                event()
            os.replace(source, target)  # noqa: PTH105

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            if not links:
                patch.setattr(Path, "hardlink_to", lambda *_: fail())
            write_album("album", "new", pages, overwrite=True)

    def fail():
        raise PermissionError(errno.EACCES, "In use")

    for at in range(4):
        write_album("album", "old", 3, overwrite=True)
        before = everything()
        with pytest.raises(MRSynthError, match="In use"):
            interfere(at, fail)
        assert everything() == before
        with pytest.raises(KeyboardInterrupt):
            interfere(at, lambda: signal.raise_signal(signal.SIGINT))
        assert [path.read_text() for path in Path("album").iterdir()] == ["new"] * (pages + 1)


def test_a_folder_keeps_its_permissions_and_whatever_else_it_holds():
    Path("album").mkdir(0o750)
    Path("album/scan.nii").write_text("mine")
    before = Path("album").stat()
    with pytest.raises(Occupied):
        write_album("album", "new", 1)
    write_album("album", "new", 1, overwrite=True)
    assert Path("album/scan.nii").read_text() == "mine"
    assert (Path("album").stat().st_ino, Path("album").stat().st_mode) == (before.st_ino, before.st_mode)


def test_a_growing_folder_is_new_or_ours_and_has_one_writer():
    Path("run").mkdir()
    Path("run/train.log").write_text("a shell's redirection")
    with claimed_folder("run", ALBUM) as run:
        (run / "index.json").write_text("{}")
        with pytest.raises(MRSynthError, match="Another process"), claimed_folder("run", ALBUM):
            pass
    with claimed_folder("run", ALBUM, inputs=["run"]):
        pass
    Path("scans/anna").mkdir(parents=True)
    with pytest.raises(Occupied), claimed_folder("scans", ALBUM):
        pass
    with (
        pytest.raises(MRSynthError, match="an input"),
        claimed_folder("scans", ALBUM, inputs=["scans"], overwrite=True),
    ):
        pass
    assert os.listdir("scans") == ["anna"]  # noqa: PTH208


def test_on_windows_no_result_is_made_in_a_folder_for_its_owner_alone(monkeypatch):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: (modes.append(mode), mkdir(path, mode)))
    monkeypatch.setattr("mrsynth.outputs.scratch.lock_file", lambda file: None)
    monkeypatch.setattr("mrsynth.outputs.lock_file", lambda file: None)
    monkeypatch.setattr("mrsynth.outputs.atomic.lock_file", lambda file: None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        write("a.html")
        with claimed_folder("run", ALBUM):
            assert set(modes) == {0o777}
        with scratch_folder():
            assert modes[-1] == 0o700
    assert sorted(everything()) == ["a.html", "run", str(Path("run/.lock"))]


def test_slicer_can_import_it():
    code = "import sys, mrsynth.outputs; assert not {'numpy', 'SimpleITK', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
