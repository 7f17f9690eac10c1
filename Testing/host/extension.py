"""The files that the extension ships. `python -m Testing.host.extension` writes them into the CMake lists."""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULES = ("MRSynthesis", "MRSynthesisTrainer")
LIST = re.compile(r"(set\(MODULE_PYTHON_(SCRIPTS|RESOURCES)\n)(.*?)(  \))", re.DOTALL)


def files_on_disk(module):
    """A module's files, relative to its folder, under the list in which each belongs."""
    paths = [path.relative_to(ROOT / module) for path in (ROOT / module).rglob("*") if path.is_file()]
    shipped = sorted(
        path.as_posix()
        for path in paths
        if path.name != "CMakeLists.txt"
        and not any(part.startswith((".", "__pycache__")) or part.endswith(".egg-info") for part in path.parts)
    )
    scripts = [name for name in shipped if name.endswith(".py")]
    return {"SCRIPTS": scripts, "RESOURCES": [name for name in shipped if name not in scripts]}


def files_in_cmake(module):
    text = (ROOT / module / "CMakeLists.txt").read_text()
    return {kind: names.split() for _, kind, names, _ in LIST.findall(text)}


def update_cmake(module):
    files, path = files_on_disk(module), ROOT / module / "CMakeLists.txt"
    text = LIST.sub(lambda m: m[1] + "".join(f"  {name}\n" for name in files[m[2]]) + m[4], path.read_text())
    path.write_text(text, newline="\n")


def stage(folder):
    """Copy all modules into one folder, as Slicer's build does. A test holds the CMake lists to these files."""
    for module in MODULES:
        for names in files_on_disk(module).values():
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(ROOT / module / name, folder / name)


if __name__ == "__main__":
    for name in MODULES:
        update_cmake(name)
