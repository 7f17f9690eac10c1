"""Time everything that users call. Run on a quiet machine: python -m Testing.tools.benchmarks [TOPIC...]"""

import argparse
import compileall
import tempfile
from importlib import import_module
from pathlib import Path

import mrsynth
from Testing.tools.benchmarks.harness import Bench

TOPICS = sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py") if "\ndef run(" in path.read_text())

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"of {', '.join(TOPICS)}; all by default")
parser.add_argument("--data", type=Path, help="real pairs for registration, in t1-t2/SPLIT/ and ct-mr/SPLIT/")
parser.add_argument("--quick", action="store_true", help="only check that the benchmarks run")
options = parser.parse_args()

compileall.compile_dir(Path(mrsynth.__file__).parent, quiet=1)  # as pip does when it installs
with tempfile.TemporaryDirectory() as folder:
    bench = Bench(Path(folder), options.data, options.quick)
    print("| Work | Result |\n|---|---|")
    for topic in options.topics or TOPICS:
        import_module(f"Testing.tools.benchmarks.{topic}").run(bench)
