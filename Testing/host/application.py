"""Starts the host, and gives tests what a user has: modules to open, dialogs to answer, and time to wait."""

import atexit
import functools
import importlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from Testing.host import extension, files, plugins, scripted, strict_qt, widgets
from Testing.host.packages import Installers
from Testing.host.scene import DICOM_BROWSER, LayoutManager, Scene
from Testing.host.window import MainWindow


class Application(QtCore.QObject):
    """`slicer.app`: Base/QTCore/qSlicerCoreApplication.h and Base/QTGUI/qSlicerApplication.h."""

    startupCompleted = QtCore.Signal()  # qSlicerApplication
    aboutToQuit = QtCore.Signal()  # QCoreApplication
    applicationName = QtCore.Property(str, lambda self: "Slicer")  # QCoreApplication

    def __init__(self, layout_manager, logic):
        super().__init__()
        self.layout_manager = layout_manager  # None stands for --no-main-window
        self.exit_code, self.io_manager, self._logic = None, files.IOManager(), logic
        self.options = SimpleNamespace(runPythonAndExit=False)

    def layoutManager(self):  # Q_INVOKABLE
        return self.layout_manager

    def applicationLogic(self):  # Q_INVOKABLE
        return self._logic

    def coreIOManager(self):  # Q_INVOKABLE; slicer.util.saveNode uses it
        return self.io_manager

    def testingEnabled(self):  # Q_INVOKABLE; false, so that slicer.util shows its dialogs
        return False

    def commandOptions(self):  # Q_INVOKABLE; slicer.util.exit uses it
        return self.options

    def exit(self, code):  # QCoreApplication
        self.exit_code = code

    def processEvents(self):  # QCoreApplication
        QtCore.QCoreApplication.processEvents()


strict_qt.proxy_class(
    Application,
    "layoutManager applicationLogic coreIOManager testingEnabled commandOptions exit processEvents "
    "startupCompleted() aboutToQuit()",
)


class Dialogs:
    """Every dialog is recorded in `shown`, and takes the next of `answers`. One that nobody expects is an error."""

    def __init__(self):
        self.shown, self.answers = [], []
        self.offered = ""  # the path at which the last file dialog opened

    def answer(self, text):
        self.shown.append(text)
        assert self.answers, f"Nobody expected the dialog: {text}"
        answer = self.answers.pop(0)
        return answer() if callable(answer) else answer

    def message_box(self, text, parent=None, **properties):  # slicer.util.messageBox; answer True for OK
        import qt

        return qt.QMessageBox.Ok if self.answer(text) else qt.QMessageBox.Cancel

    def file(self, parent, caption, folder="", name_filter="", /):  # QFileDialog; "" when the user cancels
        self.offered = folder
        return str(self.answer(caption))

    def file_to_save(self, parent, caption, offered="", name_filter="", /):
        wanted = self.file(parent, caption, offered)
        return wanted and files.save_dialog(offered, name_filter, wanted)


class Host:
    def __init__(self):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        self._qt_application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        self.folder = Path(tempfile.mkdtemp(prefix="slicer host é "))
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self._qt_application.setOrganizationName("slicer.org")
        QtCore.QSettings.setDefaultFormat(ini := QtCore.QSettings.Format.IniFormat)
        QtCore.QSettings.setPath(ini, QtCore.QSettings.Scope.UserScope, str(self.folder))
        self.module_folder = self.folder / "qt-scripted-modules"
        extension.stage(self.module_folder)
        sys.path.insert(0, str(self.module_folder))
        self._vtk_log = vtk.vtkStringOutputWindow()
        vtk.vtkLogger.SetStderrVerbosity(vtk.vtkLogger.VERBOSITY_OFF)
        vtk.vtkOutputWindow.SetInstance(self._vtk_log)
        self.scene = Scene(self.folder)
        self.main_window = MainWindow()
        self.layout_manager = LayoutManager(self.scene, self.main_window)
        self.application = Application(self.layout_manager, self.scene.application_logic)
        self.dialogs, self.installers = Dialogs(), Installers()
        self.data_module = plugins.DataModule()
        self.module, self._before_browser = "Welcome", None  # the module in view; the layout to return to
        self.imported = []  # the headers of the files that were copied into the DICOM database
        self.dicom_files = {}  # the DICOM database: SOP instance UID to file
        self.exceptions, self._modules, self._panels = [], {}, []
        atexit.register(self.application.aboutToQuit.emit)
        self._complete_slicer()
        self._add_other_modules()
        self.take_errors()  # slicer-core has no colour files, and says so

    def _complete_slicer(self):
        """Give `slicer` what the application has and slicer-core lacks, and take away the reverse."""
        for name in slicer.util.__all__:
            delattr(slicer, name)
        dialogs = self.dialogs
        file_dialog = SimpleNamespace(
            getOpenFileName=dialogs.file, getSaveFileName=dialogs.file_to_save, getExistingDirectory=dialogs.file
        )
        # Base/Python/slicer/i18n.py
        i18n = _module("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
        sys.modules["qt"] = strict_qt.build_module(file_dialog)
        sys.modules["ctk"] = _module("ctk", ctkCollapsibleButton=widgets.ctkCollapsibleButton)
        sys.modules["PyTorchUtils"] = self.installers.pytorch_utils
        for name, module in (
            ("i18n", i18n),
            ("packaging", self.installers.packaging),
            ("ScriptedLoadableModule", scripted),
        ):
            sys.modules[f"slicer.{name}"] = module
            setattr(slicer, name, module)
        slicer.mrmlScene, slicer.app = self.scene.scene, strict_qt.wrap(self.application)
        slicer.qMRMLNodeComboBox = widgets.qMRMLNodeComboBox
        slicer.modules = SimpleNamespace(dicomPlugins={"DICOMScalarVolumePlugin": plugins.DICOMScalarVolumePluginClass})
        # commontk/CTK Libs/DICOM/Core/ctkDICOMDatabase.h: two Q_PROPERTYs, and a Q_INVOKABLE that may give "".
        # A fresh Slicer has none open.
        slicer.dicomDatabase = SimpleNamespace(
            isOpen=False, databaseDirectory=str(self.folder), fileForInstance=lambda uid: self.dicom_files.get(uid, "")
        )
        # The rest of slicer.util is the real one.
        slicer.util.messageBox = dialogs.message_box
        slicer.util.mainWindow = lambda: self.application.layout_manager and self.main_window.as_seen_from_python()
        slicer.util.openAddDataDialog = lambda: dialogs.answer("Add data")
        slicer.util.selectModule = self.select_module
        slicer.util.selectedModule = lambda: self.module
        slicer.util.getModuleWidget = self._widget_of
        widgets.watch_scene(slicer.mrmlScene)

    def _add_other_modules(self):
        slicer.qSlicerSubjectHierarchyPluginHandler = self.data_module
        slicer.qSlicerSubjectHierarchyScriptedPlugin = plugins.ScriptedHierarchyPlugin
        slicer.qSlicerDICOMExportable = plugins.Exportable
        utilities = SimpleNamespace(importDicom=self._import_dicom)
        sys.modules["DICOMLib"] = _module("DICOMLib", DICOMPlugin=plugins.DICOMPlugin, DICOMUtils=utilities)
        sys.modules["DICOM"] = _module(
            "DICOM", DICOMFileDialog=SimpleNamespace(createDefaultDatabase=self._make_database)
        )
        # Modules/Scripted/SampleData/SampleData.py: returns the nodes that it has loaded
        sys.modules["SampleData"] = _module("SampleData", downloadSamples=self.dialogs.answer)

    def _make_database(self):
        """Modules/Scripted/DICOM/DICOM.py: it leaves the DICOM module in view."""
        if not slicer.dicomDatabase.isOpen:
            self.select_module("DICOM")
            slicer.dicomDatabase.isOpen = True
        return True

    def _import_dicom(self, dicomDataDir, dicomDatabase=None, copyFiles=False):
        """Modules/Scripted/DICOMLib/DICOMUtils.py. The event loop turns while it waits for the indexer."""
        import pydicom

        assert isinstance(dicomDataDir, str) and copyFiles, "The database would point to files that are gone."
        QtCore.QCoreApplication.processEvents()
        self.imported += map(pydicom.dcmread, Path(dicomDataDir).rglob("*.dcm"))
        return True

    def quit(self):
        """Base/QTApp/qSlicerMainWindow.cxx: closeEvent stores the layout, and the application then ends."""
        QtCore.QSettings().setValue("MainWindow/layout", str(self.layout_manager.layout))  # as an ini file gives it
        self.application.aboutToQuit.emit()
        return int(QtCore.QSettings().value("MainWindow/layout"))

    def load_module(self, name):
        """Instantiate a scripted module, as start-up does, and return its Python object."""
        if name not in self._modules:
            source = importlib.import_module(name)
            assert Path(source.__file__).parent == self.module_folder, f"{name} was imported before the host started."
            self._modules[name] = module = getattr(source, name)(scripted.ModuleParent(source.__file__))
            setattr(slicer.modules, name.lower(), module.parent)
            if writer := getattr(source, f"{name}FileWriter", None):  # qSlicerScriptedLoadableModule::registerIO
                self.application.io_manager.writers.append(writer(files.ScriptedWriter()))
            self.application.startupCompleted.emit()
            self.main_window.label_layout_button(slicer.vtkMRMLLayoutNode.SlicerLayoutInitialView)
        return self._modules[name]

    def open_panel(self, name, reloaded=False):
        """Build a module's widget and enter it: Base/QTGUI/qSlicerScriptedLoadableModuleWidget.cxx.

        After Reload, the module counts as entered already, and `enter` is not called.
        """
        self.load_module(name)
        widget = getattr(sys.modules[name], f"{name}Widget")(widgets.qSlicerScriptedLoadableModuleWidget())
        self._panels.append(widget)
        strict_qt.native(widget.parent).entered = reloaded
        widget.setup()
        self._leave_module()
        self._enter_panel(widget, not reloaded)
        return widget

    def select_module(self, name):
        """Base/QTGUI/qSlicerModulePanel.cxx: setModule. The DICOM module shows its browser while it is in view."""
        if name == self.module:
            return
        self._leave_module()
        self.module = name
        if name == "DICOM":
            self._before_browser = self.layout_manager.layout
            self.layout_manager.setLayout(DICOM_BROWSER)
        elif widget := self._panel_of(name):
            self._enter_panel(widget)

    def _enter_panel(self, widget, call_enter=True):
        self.module, parent = widget.moduleName, strict_qt.native(widget.parent)
        self.main_window.module_panel.add(parent)
        parent.entered = True
        if call_enter:
            widget.enter()

    def _leave_module(self):
        if self.module == "DICOM" and self.layout_manager.layout == DICOM_BROWSER:
            self.layout_manager.setLayout(self._before_browser)
        for widget in self._panels:
            if (parent := strict_qt.native(widget.parent)).parent():
                parent.entered = False
                widget.exit()
                self.main_window.module_panel.remove(parent)
        self.module = ""

    def _panel_of(self, name):
        return next((widget for widget in self._panels if widget.moduleName == name), None)

    def _widget_of(self, name):
        return self._panel_of(name) or self.open_panel(name)

    def close_panels(self):
        self.select_module("Welcome")
        while self._panels:
            widget = self._panels.pop()
            widget.cleanup()
            strict_qt.native(widget.parent).deleteLater()
        QtCore.QCoreApplication.sendPostedEvents(None, QtCore.QEvent.Type.DeferredDelete)

    def wait_until(self, condition, seconds=180):
        """Run the event loop until `condition()` holds."""
        deadline = time.monotonic() + seconds
        loop, timer = QtCore.QEventLoop(), QtCore.QTimer()
        timer.timeout.connect(lambda: loop.quit() if condition() or time.monotonic() > deadline else None)
        timer.start(2)
        loop.exec()
        while not condition():  # the loop's last events may have begun new work
            assert time.monotonic() < deadline, "Timed out."
            loop.exec()
        timer.stop()

    def catch_exception(self, _type, error, _traceback):
        """For `sys.excepthook`, which is where an exception in a slot or a VTK observer goes."""
        self.exceptions.append(error)

    def take_errors(self):
        """What VTK has logged since the last call."""
        log, self._vtk_log = self._vtk_log, vtk.vtkStringOutputWindow()
        vtk.vtkOutputWindow.SetInstance(self._vtk_log)
        return log.GetOutput()

    def launcher(self):
        """A stand-in for PythonSlicer: a program that starts the real interpreter as its child."""
        if sys.platform == "win32":  # there, a virtual environment's python.exe is such a program
            return sys.executable
        path = self.folder / "PythonSlicer"
        if not path.exists():
            path.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
            path.chmod(0o700)
        return str(path)


def _module(name, **members):
    module = ModuleType(name)
    module.__dict__.update(members)
    return module


@functools.cache
def start():
    """The one host of this process."""
    return Host()
