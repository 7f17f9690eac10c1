"""File dialogs for what the panel writes. They open where the last one ended, in later sessions too."""

from collections.abc import Sequence
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError

EXPORT_FOLDER = "MRSynthesis/ExportFolder"  # in the application's settings


def ask_folder(title: str) -> Path | None:
    """None if the user cancels."""
    chosen = qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title, str(_last_folder()))
    if not chosen:
        return None
    qt.QSettings().setValue(EXPORT_FOLDER, chosen)
    return Path(chosen)


def ask_file(title: str, stem: str, endings: Sequence[str]) -> Path | None:
    """A file to write, with one of the `endings`; None if the user cancels. The dialog asks before replacing one."""
    # One file type for all endings: on a change to the type *.nii.gz, Qt would make name.gz of name.nii.gz.
    file_type = " ".join(f"*{ending}" for ending in endings)
    offered = str(_last_folder() / f"{stem}{endings[0]}")
    chosen = qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), title, offered, file_type)
    if not chosen:
        return None
    qt.QSettings().setValue(EXPORT_FOLDER, str(Path(chosen).parent))
    if not chosen.lower().endswith(tuple(endings)):  # one added here could name a file that nobody was asked about
        raise MRSynthError(_("The file's name must end in {endings}.").format(endings=_(" or ").join(endings)))
    return Path(chosen)


def _last_folder() -> Path:
    stored = qt.QSettings().value(EXPORT_FOLDER)
    return Path(stored) if stored and Path(stored).is_dir() else Path.home()
