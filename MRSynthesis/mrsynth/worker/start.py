"""What Slicer runs, by its path: the engine that lies around this file serves, whatever pip has installed."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin, and take cores from ours
    from mrsynth.worker.server import serve

    serve()
