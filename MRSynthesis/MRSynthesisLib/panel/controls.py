"""The kinds of control that the sections are made of. Each has a tooltip."""

from collections.abc import Callable, Iterable, Mapping

import ctk
import qt
import slicer

SCALAR_VOLUME = "vtkMRMLScalarVolumeNode"
# Each names both of its colours: a widget with a style sheet keeps the old palette when the theme changes.
_BOX = "QLabel {{ color: black; background: {}; border-left: 5px solid {}; padding: 4px; }}"
NOTE = _BOX.format("#e4eaf1", "#6b7f96")
CAUTION = _BOX.format("#ffd966", "#d97b00")
FAILURE = _BOX.format("#ffd0cc", "#d13b30")
LINK = "color: #0645ad"


def section(layout: qt.QLayout, title: str, collapsed: bool) -> tuple[ctk.ctkCollapsibleButton, qt.QFormLayout]:
    box = ctk.ctkCollapsibleButton()
    box.text = title
    box.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Preferred)  # it may be narrower than it would like
    form = qt.QFormLayout(box)
    box.collapsed = collapsed
    layout.addWidget(box)
    return box, form


def row(first: qt.QWidget, *others: qt.QWidget, even: bool = False) -> qt.QWidget:
    """Side by side, in a widget that can be hidden. The first takes the spare width, unless `even`."""
    widget = qt.QWidget()
    layout = qt.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.addWidget(first, 1)
    for other in others:
        layout.addWidget(other, int(even))
    return widget


def subform(form: qt.QFormLayout) -> tuple[qt.QWidget, qt.QFormLayout]:
    """Rows that are shown and hidden together."""
    widget = qt.QWidget()
    inner = qt.QFormLayout(widget)
    inner.setContentsMargins(0, 0, 0, 0)
    form.addRow(widget)
    return widget, inner


def show_row(form: qt.QFormLayout, field: qt.QWidget, visible: bool) -> None:
    field.visible = form.labelForField(field).visible = visible


def label(text: str = "", style: str = "") -> qt.QLabel:
    """Plain text that wraps: names and messages are never taken for markup."""
    widget = qt.QLabel()
    widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)  # or a long text would widen the panel
    widget.textFormat, widget.wordWrap = qt.Qt.PlainText, True
    widget.textInteractionFlags = qt.Qt.TextSelectableByMouse
    widget.styleSheet = style
    say(widget, text)
    return widget


def say(widget: qt.QLabel, text: str) -> None:
    """An empty label takes no room."""
    widget.text = text
    if not text:
        widget.hide()
    elif widget.parentWidget():  # showing one without a parent would open a window
        widget.show()


def warning_lines(warnings: Iterable[str]) -> list[str]:
    return [f"⚠ {warning}" for warning in dict.fromkeys(warnings)]


class Button:
    """A push button that, while it is disabled, says why in its tooltip."""

    def __init__(self, text: str, tip: str, clicked: Callable[[], object]) -> None:
        self.widget, self._tip = qt.QPushButton(text), tip
        self.widget.toolTip = tip
        self.widget.connect("clicked()", lambda: clicked())

    def disable_for(self, *reasons: object) -> None:
        """Disable for the first of the reasons that is not empty or false; enable if there is none."""
        reason = next(filter(None, reasons), None)
        self.widget.enabled, self.widget.toolTip = not reason, str(reason or self._tip)

    def emphasise(self) -> None:
        font = self.widget.font
        font.setBold(True)
        self.widget.font, self.widget.minimumHeight = font, round(1.3 * self.widget.sizeHint.height())

    def click(self) -> None:
        self.widget.click()


def node_selector(tip: str, *types: str, none: str = "", attribute: tuple[str, str] | None = None) -> qt.QWidget:
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes, selector.toolTip = list(types), tip
    selector.showChildNodeTypes = SCALAR_VOLUME not in types  # label maps and colour volumes are its child types
    selector.addEnabled = selector.removeEnabled = False
    if none:
        selector.noneDisplay = none  # first, as the item is made when it is enabled
        selector.noneEnabled = True
    if attribute:
        selector.addAttribute(types[0], *attribute)
    selector.setMRMLScene(slicer.mrmlScene)
    return selector


def hide_nodes(selector: qt.QWidget, is_hidden: Callable[[slicer.vtkMRMLNode], object]) -> None:
    """Keep some nodes of a selector's first type out of its list."""
    hidden, model = (
        filter(is_hidden, slicer.util.getNodesByClass(selector.nodeTypes[0])),
        selector.sortFilterProxyModel(),
    )
    if (ids := [node.GetID() for node in hidden]) != list(model.hiddenNodeIDs):
        model.hiddenNodeIDs = ids


def choice(tip: str, options: Mapping[str, str]) -> qt.QComboBox:
    """`options` maps the values that the code uses to the texts that the user reads."""
    box = qt.QComboBox()
    box.toolTip = tip
    set_options(box, options)
    return box


def set_options(box: qt.QComboBox, options: Mapping[str, str]) -> None:
    """Quietly, and keeping the choice if it is still among them."""
    if [(box.itemData(row), box.itemText(row)) for row in range(box.count)] != list(options.items()):
        chosen = box.currentData or ""
        box.blockSignals(True)
        box.clear()
        for value, text in options.items():
            box.addItem(text, value)
        box.currentIndex = max(0, box.findData(chosen))
        box.blockSignals(False)


def number(tip: str, value: int, unit: str = "") -> qt.QSpinBox:
    box = qt.QSpinBox()
    box.toolTip, box.suffix, box.maximum = tip, unit, 9999
    box.value = value
    return box


def check_box(text: str, tip: str, checked: bool = False) -> qt.QCheckBox:
    box = qt.QCheckBox(text)
    box.toolTip, box.checked = tip, checked
    return box
