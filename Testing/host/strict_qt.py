"""Slicer's `qt` module, as proxies over PySide6 that refuse whatever real PythonQt would refuse or misread.

Properties are attributes, arguments are positional, enums are integers, signals are connected by signature, and a
class, method or signal that is not listed does not exist. Everything listed is in both Qt 5.15 and Qt 6.
"""

import enum
import inspect
from types import ModuleType, SimpleNamespace

from PySide6 import QtCore, QtGui, QtWidgets

# Per class: its own methods and signals. Those of its base classes are inherited.
MEMBERS = {
    QtCore.QObject: "blockSignals deleteLater",
    QtCore.QTimer: "start stop setSingleShot timeout()",
    QtCore.QEventLoop: "exec_ quit",
    QtCore.QByteArray: "data",
    QtCore.QSettings: "value setValue",
    QtCore.QSize: "width height",
    QtGui.QFont: "setBold",
    QtGui.QAction: "triggered()",
    QtCore.QProcess: "start write closeWriteChannel state canReadLine readLine readAllStandardOutput "
    "readAllStandardError errorString exitCode processId waitForFinished waitForStarted kill terminate setProgram "
    "setArguments setProcessChannelMode setStandardOutputFile setStandardErrorFile readyReadStandardOutput() "
    "readyReadStandardError() errorOccurred(QProcess::ProcessError) finished(int,QProcess::ExitStatus)",
    QtWidgets.QLayout: "addWidget count setContentsMargins",
    QtWidgets.QBoxLayout: "addLayout addStretch",
    QtWidgets.QHBoxLayout: "",
    QtWidgets.QVBoxLayout: "",
    QtWidgets.QFormLayout: "addRow labelForField",
    QtWidgets.QGridLayout: "",
    QtWidgets.QWidget: "layout setLayout parentWidget setSizePolicy show hide",
    QtWidgets.QScrollArea: "setWidget ensureWidgetVisible verticalScrollBar",
    QtWidgets.QScrollBar: "",
    QtWidgets.QLabel: "",
    QtWidgets.QMenu: "addAction addMenu",
    QtWidgets.QProgressBar: "",
    QtWidgets.QAbstractButton: "click clicked() toggled(bool)",
    QtWidgets.QPushButton: "",
    QtWidgets.QCheckBox: "",
    QtWidgets.QComboBox: "addItem clear findData itemData itemText activated(int) currentIndexChanged(int)",
    QtWidgets.QListWidget: "addItem clear item selectedItems itemSelectionChanged()",
    QtWidgets.QListWidgetItem: "text setSelected",
    QtWidgets.QSlider: "valueChanged(int)",
    QtWidgets.QSpinBox: "valueChanged(int)",
    QtWidgets.QLineEdit: "textChanged(QString)",
}
CONSTANTS = {
    "Qt": {"PlainText": "TextFormat", "RichText": "TextFormat", "Horizontal": "Orientation"}
    | {"TextSelectableByMouse": "TextInteractionFlag", "TextBrowserInteraction": "TextInteractionFlag"}
    | dict.fromkeys(("AlignLeft", "AlignVCenter"), "AlignmentFlag"),
    "QProcess": {"NotRunning": "ProcessState", "Running": "ProcessState", "FailedToStart": "ProcessError"}
    | {"NormalExit": "ExitStatus", "CrashExit": "ExitStatus", "MergedChannels": "ProcessChannelMode"},
    "QSizePolicy": dict.fromkeys(("Ignored", "Preferred", "Expanding"), "Policy"),
    "QFrame": {"NoFrame": "Shape"},
    "QAbstractItemView": {"MultiSelection": "SelectionMode"},
    "QMessageBox": dict.fromkeys(("Ok", "Cancel", "Yes", "No"), "StandardButton")
    | dict.fromkeys(("Question", "Information", "Warning", "Critical"), "Icon"),
}
PROPERTY_TYPES = {"QString": str, "bool": bool, "int": int, "double": (int, float), "QStringList": (list, tuple)}


class Constant(int):
    """An enum value: an integer to the caller, which remembers what PySide6 needs."""

    def __new__(cls, native):
        constant = super().__new__(cls, native.value)
        constant.native = native
        return constant

    def __or__(self, other):
        return Constant(self.native | other.native)


class Proxy:
    """A Qt object as Python code in Slicer sees it. Tests reach the PySide6 object with `native()`."""

    _class = None

    def __init__(self, *arguments):
        self.__dict__["_object"] = self._class(*map(native, arguments))

    def __init_subclass__(cls):
        if cls.__module__ != __name__:
            raise TypeError("Subclassing a Qt class is unsafe in PythonQt.")

    def __getattr__(self, name):
        if self._property(name):
            return wrap(self._object.property(name))
        if name not in self._members():
            raise AttributeError(f"{self._class.__name__} has no property or listed method '{name}'")
        method = getattr(self._object, "exec" if name == "exec_" else name)
        return lambda *arguments: wrap(method(*map(native, arguments)))

    def __setattr__(self, name, value):
        if not (declared := self._property(name)) or not declared.isWritable():
            raise AttributeError(f"{self._class.__name__} has no writable property '{name}'")
        if not isinstance(value, PROPERTY_TYPES.get(declared.typeName(), (Constant, Proxy))):
            raise TypeError(f"{self._class.__name__}.{name} is a {declared.typeName()}, not {value!r}")
        getattr(self._object, f"set{name[0].upper()}{name[1:]}")(native(value))

    def connect(self, signature, slot):
        if signature not in self._members() or "(" not in signature:
            raise AttributeError(f"{self._class.__name__} has no listed signal '{signature}'")
        name, _, parameters = signature[:-1].partition("(")
        wanted = min(len(parameters.split(",")) if parameters else 0, _argument_count(slot))
        getattr(self._object, name).connect(_receiver(slot, wanted))
        return True

    def _members(self):
        return {member for base in self._class.__mro__ for member in MEMBERS.get(base, "").split()}

    def _property(self, name):
        if isinstance(self._object, QtCore.QObject):
            meta = self._object.metaObject()
            if (index := meta.indexOfProperty(name)) >= 0:
                return meta.property(index)
        return None


def _argument_count(slot):
    """PythonQt trims a signal's arguments to fit a plain function or method, defaulted parameters included."""
    if not (inspect.isfunction(slot) or inspect.ismethod(slot)) or slot.__code__.co_flags & inspect.CO_VARARGS:
        return 99
    return slot.__code__.co_argcount - inspect.ismethod(slot)


def _receiver(slot, count):
    """PySide6 chooses what to pass by the receiver's own parameters."""
    return [lambda: slot(), lambda a: slot(wrap(a)), lambda a, b: slot(wrap(a), wrap(b))][count]


PROXIES = {}


def proxy_class(native_class, members=None, name=None):
    """Make a PySide6 class visible under PythonQt's rules."""
    if members is not None:
        MEMBERS[native_class] = members
    PROXIES[native_class] = type(name or native_class.__name__, (Proxy,), {"_class": native_class})
    return PROXIES[native_class]


def native(value):
    if isinstance(value, Proxy):
        return value._object
    return value.native if isinstance(value, Constant) else value


def wrap(value):
    if isinstance(value, enum.Enum):
        return Constant(value)
    if isinstance(value, list):
        return tuple(map(wrap, value))
    for base in type(value).__mro__:
        if base in PROXIES:
            proxy = object.__new__(PROXIES[base])
            proxy.__dict__["_object"] = value
            return proxy
    return value


def build_module(file_dialog):
    """The `qt` module. `file_dialog` stands in for QFileDialog, whose static functions return a plain string."""
    qt = ModuleType("qt")
    for native_class in list(MEMBERS):
        if native_class.__module__.startswith("PySide6"):
            setattr(qt, native_class.__name__, proxy_class(native_class))
    for owner, names in CONSTANTS.items():
        source = getattr(QtCore, owner, None) or getattr(QtWidgets, owner)
        holder = qt.__dict__.setdefault(owner, SimpleNamespace())
        for name, scope in names.items():
            setattr(holder, name, Constant(getattr(source, scope)[name]))
    qt.QTimer.singleShot = _SingleShot()
    qt.QFileDialog = file_dialog
    return qt


class _SingleShot:
    """`QTimer.singleShot` is a static function on the class; on a timer, PythonQt leaves only the setter usable."""

    def __get__(self, timer, _):
        if timer is not None:
            raise AttributeError("Use setSingleShot() on a timer.")
        return lambda milliseconds, slot: QtCore.QTimer.singleShot(milliseconds, lambda: slot())
