"""The module's layouts. They have views of their own, so the user's views stay as they were."""

from collections.abc import Sequence

import qt
import slicer

VIEWS = ("MRSynthesis1", "MRSynthesis2", "MRSynthesis3", "MRSynthesis4")
VIEW_COLOURS = ("#9aa5b1", "#f0a04b", "#7fb7a4", "#b39ddb")
TABLE_VIEW, PLOT_VIEW = "MRSynthesisTable", "MRSynthesisPlot"
STORED_LAYOUT = "MainWindow/layout"  # the application setting that Slicer starts with

PAIR, TRIPLE, COMPARISON, SQUARE, THREE_PLANES, ANATOMY = range(7101, 7107)  # stored in scenes; Slicer's lie below 100


def _slice(index: int) -> str:
    properties = {"orientation": "Axial", "viewlabel": index + 1, "viewcolor": VIEW_COLOURS[index]}
    items = [f'<property name="{name}" action="default">{value}</property>' for name, value in properties.items()]
    return f'<view class="vtkMRMLSliceNode" singletontag="{VIEWS[index]}">{"".join(items)}</view>'


def _box(direction: str, *items: str, sizes: Sequence[int] = ()) -> str:
    attributes = [f' splitSize="{size}"' for size in sizes] or [""] * len(items)
    inside = "".join(f"<item{attribute}>{item}</item>" for attribute, item in zip(attributes, items, strict=True))
    return f'<layout type="{direction}" split="{str(bool(sizes)).lower()}">{inside}</layout>'


def _figure(kind: str, tag: str, label: str) -> str:
    label = f'<property name="viewlabel" action="default">{label}</property>'
    return f'<view class="vtkMRML{kind}ViewNode" singletontag="{tag}">{label}</view>'


_SQUARE = _box("vertical", _box("horizontal", _slice(0), _slice(1)), _box("horizontal", _slice(2), _slice(3)))
_TABLE = _figure("Table", TABLE_VIEW, "T")
_FIGURES = _box("vertical", _TABLE, _figure("Plot", PLOT_VIEW, "P"))
DESCRIPTIONS = {
    PAIR: _box("horizontal", _slice(0), _slice(1)),
    TRIPLE: _box("horizontal", _slice(0), _slice(1), _slice(2)),
    COMPARISON: _box("horizontal", _SQUARE, _FIGURES, sizes=(680, 320)),
    SQUARE: _SQUARE,
    THREE_PLANES: _SQUARE,
    ANATOMY: _box("horizontal", _SQUARE, _TABLE, sizes=(650, 350)),
}
BY_VIEW_COUNT = {2: PAIR, 3: TRIPLE, 4: SQUARE}
BROWSER = slicer.vtkMRMLLayoutNode.SlicerLayoutDicomBrowserView  # the DICOM module's, which is nobody's layout

_users_layout = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView  # the last one that was not the module's


def register() -> None:
    if manager := slicer.app.layoutManager():
        node = manager.layoutLogic().GetLayoutNode()
        for layout, description in DESCRIPTIONS.items():
            if not node.IsLayoutDescription(layout):
                node.AddLayoutDescription(layout, description)


def current() -> int | None:
    """None without a main window."""
    manager = slicer.app.layoutManager()
    return manager.layout if manager else None


def is_ours() -> bool:
    """Whether one of the module's layouts is showing."""
    return current() in DESCRIPTIONS


def has_three_planes() -> bool:
    """Whether the last two views lie in the planes that the first two do not."""
    return current() in (THREE_PLANES, ANATOMY)


def switch_to(layout: int) -> None:
    """Show one of the module's layouts, and remember the user's."""
    remember()
    register()
    if manager := slicer.app.layoutManager():
        manager.setLayout(layout)


def remember() -> None:
    global _users_layout
    if (layout := current()) not in (None, slicer.vtkMRMLLayoutNode.SlicerLayoutNone, BROWSER, *DESCRIPTIONS):
        _users_layout = layout


def restore() -> None:
    """Go back to the layout that the user had."""
    if is_ours():
        slicer.app.layoutManager().setLayout(_users_layout)


def restore_for_next_start() -> None:
    """Slicer has just stored the layout in use. At its next start it would not know ours, and take its default."""
    settings = qt.QSettings()
    if str(settings.value(STORED_LAYOUT)) in map(str, DESCRIPTIONS):
        settings.setValue(STORED_LAYOUT, _users_layout)
