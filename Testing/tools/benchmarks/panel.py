"""The Slicer panel and logic, in the test host. Drawing the views is not included: the host has no screen."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from itertools import count

from Testing.host.extension import ROOT
from Testing.tools.benchmarks.harness import SIZES, Bench

# Slicer has loaded Qt, VTK and numpy before any module, and so has the host.
OPEN = """
import json, sys, time
from Testing.host.application import start
host = start()
import compileall
compileall.compile_dir(host.module_folder, quiet=1)
begin = time.perf_counter()
host.open_panel("MRSynthesis")
print(json.dumps([time.perf_counter() - begin, "torch" in sys.modules]))
"""


def run(bench: Bench) -> None:
    opened = subprocess.run([sys.executable, "-c", OPEN], cwd=ROOT, capture_output=True, text=True, check=True)
    seconds, torch = json.loads(opened.stdout)
    bench.report("Slicer: loading the module and opening the panel", f"{seconds:.2f} s, {'' if torch else 'no '}torch")

    for size in bench.sizes:
        _run_size(bench, _host(), size)
    for size in bench.sizes[:2]:  # at 1600 slices, each volume takes 1.7 GB in both processes
        three_contrasts(bench, size)


@cache
def _host():
    from Testing.host.application import start

    return start()


def three_contrasts(bench: Bench, size: str) -> None:
    """Against one; each with a running worker, and in a scene that holds only the CT."""
    host = _host()
    import slicer

    from Testing.host import loading, user

    panel, ct = host.open_panel("MRSynthesis").panel, loading.add_phantom("ct", *SIZES[size])

    def seconds(model: str) -> float:
        for node in set(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")) - {ct}:
            slicer.mrmlScene.RemoveNode(node)
        user.settle(host)
        return bench.seconds(lambda: user.synthesize(panel, ct, model), repeats=1)

    rounds = [(seconds("ct-t2"), seconds("ct-t2/all")) for _ in range(1 if bench.quick else 4)]
    one, three = map(min, zip(*rounds, strict=True))
    result = f"{three:.2f} s against {one:.2f} s, {three / one:.2f} times as long"
    bench.report(f"Slicer: three contrasts against one, {size}", result)
    host.close_panels()
    slicer.mrmlScene.Clear(0)
    user.settle(host)


def _run_size(bench: Bench, host, size: str) -> None:
    import slicer

    from Testing.host import loading, user

    widget = host.open_panel("MRSynthesis")
    panel, logic, ct = widget.panel, widget.logic, loading.add_phantom("ct", *SIZES[size])
    panel.refresh()
    panel.synthesis.suggestion.wait()

    def measure(work: str, call: Callable[[], object], repeats: int = 1, against: tuple[float, str] = (0, "")) -> float:
        with _Stopwatch() as stopwatch:
            seconds = bench.seconds(call, repeats)
        ratio = f", {against[0] / seconds:.2f} times the speed of {against[1]}" if against[0] else ""
        block = f"longest block {1000 * stopwatch.longest:.0f} ms of CPU time"
        bench.report(f"Slicer: {work}, {size}", f"{seconds:.2f} s{ratio}; {block}")
        return seconds

    def click() -> None:
        panel.synthesis.output.setCurrentNode(panel.result.selector.currentNode())  # so that memory does not pile up
        user.synthesize(panel, ct, "ct-t2")

    measure("first click", click)
    baseline = bench.baseline_per_slice * SIZES[size][0][0]
    measure("second click to a volume in the views", click, 3, (baseline, "the baseline"))
    result, folders = panel.result.selector.currentNode(), (bench.folder / f"export {size} {n}" for n in count())
    measure("DICOM export", lambda: logic.export(result, next(folders)).wait())
    t2 = loading.add_phantom("t2", (30, 256, 256), (5.0, 0.9, 0.9))
    is_huge = size == "1600 slices"  # each volume takes 1.7 GB, in both processes
    measure("Compare", lambda: logic.compare(result, t2).wait(), 1 if is_huge else 2)
    measure("Register", lambda: logic.register(ct, t2).wait())
    if not is_huge:
        measure("showing the expected error", lambda: logic.show_expected_error(result).wait())
        for work, options in (("T1 at 1 mm", {"spacing": 1}), ("T1 with anatomy and volumes", {"anatomy": True})):
            measure(work, lambda options=options: logic.synthesize(ct, "ct-t1", expected_error=False, **options).wait())
    host.close_panels()
    slicer.mrmlScene.Clear(0)


class _Stopwatch:
    """The most CPU time that the main thread spent between two turns of the event loop."""

    def __enter__(self):
        from PySide6 import QtCore

        self.longest, self._last, self._timer = 0.0, time.thread_time(), QtCore.QTimer()
        self._timer.timeout.connect(self._tick)
        self._timer.start(2)
        return self

    def _tick(self):
        self.longest, self._last = max(self.longest, time.thread_time() - self._last), time.thread_time()

    def __exit__(self, *_):
        self._tick()
        self._timer.stop()
