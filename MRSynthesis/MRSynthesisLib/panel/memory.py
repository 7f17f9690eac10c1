"""Keeps controls and the scene's settings in step."""

from collections.abc import Callable

import qt

from MRSynthesisLib.scene.settings import Settings


class Memory:
    def __init__(self, settings: Settings, on_change: Callable[[], None]) -> None:
        # While a scene closes or loads, selectors jump from node to node: that is no choice of the user's.
        self.paused = True
        self._settings, self._on_change = settings, on_change
        self._savers: list[Callable[[], None]] = []
        self._restorers: list[Callable[[], None]] = []

    def node(self, key: str, selector: qt.QWidget) -> qt.QWidget:
        def restore() -> None:
            if (node := self._settings.get_node(key)) or selector.noneEnabled:
                selector.setCurrentNode(node)

        self._savers.append(lambda: self._settings.set_node(key, selector.currentNode()))
        return self._keep(selector, "currentNodeChanged(vtkMRMLNode*)", restore)

    def choice(self, key: str, box: qt.QComboBox) -> qt.QComboBox:
        def restore() -> None:
            box.currentIndex = max(0, box.findData(self._settings.get(key)))

        self._savers.append(lambda: self._settings.set(key, box.currentData or ""))
        return self._keep(box, "currentIndexChanged(int)", restore)

    def check(self, key: str, box: qt.QCheckBox) -> qt.QCheckBox:
        default = str(box.checked)

        def restore() -> None:
            box.checked = (self._settings.get(key) or default) == str(True)

        self._savers.append(lambda: self._settings.set(key, str(box.checked)))
        return self._keep(box, "toggled(bool)", restore)

    def restore(self) -> None:
        self.paused = True
        for restore in self._restorers:
            restore()
        self.paused = False
        self._changed()

    def quietly(self, change: Callable[[], object]) -> None:
        """Change a control while the scene is in no state to be looked at."""
        paused, self.paused = self.paused, True
        change()
        self.paused = paused

    def _keep(self, control: qt.QWidget, signal: str, restore: Callable[[], None]) -> qt.QWidget:
        self._restorers.append(restore)
        if not self.paused:  # a control that is added later
            restore()
        control.connect(signal, self._changed)
        return control

    def _changed(self) -> None:
        if not self.paused:
            for save in self._savers:
                save()
            self._on_change()
