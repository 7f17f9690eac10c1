"""The part of the panel that scrolls.

Slicer's own scroll area would not do. From the second visit on it keeps a module's first height, which cuts off wrapped
text. It also widens to the longest line, and would take the warnings out of sight.
"""

import qt

LEAST_HEIGHT = 150
SETTLE_MS = 50  # Qt lays out one level of nested widgets a turn of the event loop


class Scroller:
    def __init__(self, outer: qt.QLayout) -> None:
        self._area, self._contents = qt.QScrollArea(), qt.QWidget()
        self.layout = qt.QVBoxLayout(self._contents)
        self.layout.setContentsMargins(0, 0, 0, 0)
        self._area.frameShape, self._area.widgetResizable = qt.QFrame.NoFrame, True
        self._area.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
        self._area.minimumHeight = LEAST_HEIGHT
        self._area.setWidget(self._contents)
        outer.addWidget(self._area, 1)
        self._wanted: qt.QWidget | None = None
        self._settled = qt.QTimer(self._area)
        self._settled.setSingleShot(True)
        self._settled.connect("timeout()", self._on_settled)

    def refresh(self, reveal: qt.QWidget | None = None) -> None:
        """Make room for the controls that are showing, and scroll until `reveal` is in sight."""
        self._wanted = reveal or self._wanted
        self._settled.start(SETTLE_MS)

    def _on_settled(self) -> None:
        bar = self._area.verticalScrollBar()
        self._area.minimumWidth = self._contents.minimumSizeHint.width() + bar.sizeHint.width()
        if self._wanted and self._wanted.visible:
            self._area.ensureWidgetVisible(self._wanted, 0, 8)
        self._wanted = None
