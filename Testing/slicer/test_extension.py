"""The extension as a package, and the rules for code that runs in Slicer's own process."""

import ast
import json

import pytest
import qt
from PySide6 import QtWidgets

from Testing.host import extension, loading, widgets
from Testing.host.extension import MODULES, ROOT
from Testing.host.strict_qt import native

IN_SLICER = [
    path
    for module in MODULES
    for path in [ROOT / module / f"{module}.py", *(ROOT / module / f"{module}Lib").rglob("*.py")]
]


@pytest.mark.parametrize("module", MODULES)
def test_cmake_lists_the_files_on_disk(module):
    assert extension.files_in_cmake(module) == extension.files_on_disk(module), "Run python -m Testing.host.extension"
    assert [path.name for path in (ROOT / module).glob("*.py")] == [f"{module}.py"], "Slicer loads each as a module."
    assert f"add_subdirectory({module})" in (ROOT / "CMakeLists.txt").read_text()


def test_modules_can_share_one_folder():
    names = [name for module in MODULES for files in extension.files_on_disk(module).values() for name in files]
    assert len(names) == len({name.lower() for name in names})


def test_catalogue_entry_agrees_with_cmake():
    entry, cmake = json.loads((ROOT / "Resources/MRSynthesis.json").read_text()), (ROOT / "CMakeLists.txt").read_text()
    assert {"$schema", "category", "scm_url"} <= set(entry)
    assert f'set(EXTENSION_DEPENDS "{" ".join(entry["build_dependencies"])}")' in cmake
    pictures = [word.strip('")').partition("/MRSynthesis/")[2] for word in cmake.split() if ".png" in word]
    assert pictures and all((ROOT / picture).is_file() for picture in pictures)


def test_the_package_has_our_licence():
    cmake = (ROOT / "CMakeLists.txt").read_text()
    ours = 'set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt")'
    assert ours in cmake.partition("include(${Slicer_USE_FILE})")[0], "Slicer's own licence would be taken."
    assert "install(FILES ${EXTENSION_LICENSE_FILE}" in cmake and (ROOT / "LICENSE.txt").is_file()


def test_slicers_process_uses_no_threads_and_no_heavy_package():
    forbidden = {"threading", "concurrent", "multiprocessing", "torch", "SimpleITK", "PySide6", "Testing"}
    for path in IN_SLICER:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                assert not forbidden & {name.partition(".")[0] for name in names}, path
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_":
                assert isinstance(node.args[0], ast.Constant), f"{path}:{node.lineno} cannot be translated"


def test_reload_and_test(host):
    host.open_panel("MRSynthesis")
    host.close_panels()
    panel = host.open_panel("MRSynthesis", reloaded=True).panel
    host.load_module("MRSynthesis").runTest()
    assert panel.synthesis.suggestion.done, "The new panel does not know that it is in view."


def test_every_control_has_a_tooltip_and_disabled_ones_say_why(host, panel):
    kinds = (QtWidgets.QPushButton, QtWidgets.QCheckBox, QtWidgets.QComboBox, QtWidgets.QSlider, QtWidgets.QSpinBox)
    root = native(panel.notice).window()
    controls = [
        control for kind in (*kinds, QtWidgets.QLineEdit, widgets.NodeComboBox) for control in root.findChildren(kind)
    ]
    inner = (widgets.NodeComboBox, QtWidgets.QSpinBox)
    assert len(controls) > 15
    assert all(control.toolTip() for control in controls if not isinstance(control.parent(), inner))
    assert panel.notice.visible and root is host.main_window
    button = panel.synthesis.button.widget
    assert not button.enabled and button.toolTip.startswith("Load a head scan")
    host.dialogs.answers.append(loading.add_phantom)
    panel.synthesis.load.click()
    host.wait_until(lambda: button.enabled)
    assert [window for window in QtWidgets.QApplication.topLevelWidgets() if window.isVisible()] == [root]


@pytest.mark.parametrize(
    "slip",
    [
        lambda: qt.QLabel().text(),
        lambda: setattr(qt.QLabel(), "txet", ""),
        lambda: setattr(qt.QLabel(), "text", None),
        lambda: qt.QLabel(text="a"),
        lambda: qt.QPushButton().clicked,
        lambda: qt.QPushButton().connect("clicked( )", print),
        lambda: qt.QFormLayout().setRowVisible(0, False),
        lambda: widgets.qMRMLNodeComboBox().currentText,
        lambda: type("Mine", (qt.QWidget,), {}),
    ],
)
def test_the_host_refuses_what_slicer_would(slip):
    with pytest.raises((AttributeError, TypeError)):
        slip()
