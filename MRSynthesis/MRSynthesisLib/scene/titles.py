"""A view's title bar names what it shows. Corner text would not do, since users can switch it off."""

import qt
import slicer

from MRSynthesisLib.scene import layouts, tags, views
from MRSynthesisLib.scene.layouts import VIEW_COLOURS, VIEWS

NAME_LENGTH = 40
WARNED = f"{tags.PREFIX} ⚠"
WARNED_COLOUR = "#ff6b5e"


def update() -> None:
    """The bar of a result with warnings is red, and has a sign."""
    for index in range(len(VIEWS)):
        if view := views.slice_node(index):
            under, over = views.background(index), views.foreground(index)
            title, colour = _title(under, over) or str(index + 1), VIEW_COLOURS[index]
            if tags.warnings(under) or tags.warnings(over):
                title, colour = title.replace(tags.PREFIX, WARNED, 1), WARNED_COLOUR
            view.SetLayoutLabel(title)
            view.SetLayoutColor([part / 255 for part in bytes.fromhex(colour[1:])])


def make_legible() -> None:
    """Slicer centres a title and cuts both of its ends to fit. Ours lose only their end, and never the first word."""
    manager, has_room = slicer.app.layoutManager(), layouts.current() in (layouts.PAIR, layouts.SQUARE)
    for name in VIEWS if manager else ():
        if widget := manager.sliceWidget(name):
            # Equal widths, whatever the bars hold. Linked views need the slice's position only once.
            widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Expanding)
            widget.sliceController().sliceOffsetSlider().spinBoxVisible = has_room and name == VIEWS[0]
            label = widget.sliceController().viewLabel()
            label.textFormat, label.alignment = qt.Qt.PlainText, qt.Qt.AlignLeft | qt.Qt.AlignVCenter
            label.minimumWidth = qt.QLabel(f"{WARNED} ").sizeHint.width()


def _title(under: slicer.vtkMRMLVolumeNode | None, over: slicer.vtkMRMLVolumeNode | None) -> str:
    volumes = sorted(filter(None, (under, over)), key=lambda volume: not tags.provenance(volume))  # synthetic first
    names = [_name(volume) for volume in volumes]
    if under and over and under.GetNodeReference(tags.EXPECTED_ERROR) is over:
        names[1] = over.GetAttribute(tags.KIND)
    return " + ".join(names)


def _name(volume: slicer.vtkMRMLVolumeNode) -> str:
    name = volume.GetName() or ""
    if tags.provenance(volume) and not name.startswith(tags.PREFIX):
        name = f"{tags.PREFIX} {name}"
    return name if len(name) <= NAME_LENGTH else name[: NAME_LENGTH - 1] + "…"
