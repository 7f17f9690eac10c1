"""A run's curves and samples for TensorBoard, which is an optional package."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mrsynth.core.errors import MRSynthError
from mrsynth.training.run.checkpoint import History
from mrsynth.training.run.journal import TENSORBOARD


def require_tensorboard() -> None:
    """Refuse, before any work, if the package is missing."""
    if not find_spec("tensorboard"):
        raise MRSynthError("TensorBoard needs a package that is not installed. Run: pip install tensorboard")


class TensorBoard:
    """Writes into the folder of the `run`, starting with its `history`, since a run may be resumed with this on."""

    def __init__(self, run: Path, history: History) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # TensorBoard hides what earlier files hold from this step on, such as iterations that a kill has undone.
        self._writer = SummaryWriter(str(run / TENSORBOARD), purge_step=0, flush_secs=30)
        for group, rows in (("loss", history.losses), ("validation", history.scores)):
            for row in rows:
                self.add_row(group, row)

    def add_row(self, group: str, row: Mapping[str, float]) -> None:
        """Add each figure of a table's `row` to its curve in this `group`."""
        for name in row.keys() - {"iteration"}:
            self._writer.add_scalar(f"{group}/{name}", row[name], int(row["iteration"]))

    def add_sample(self, picture: Path, iteration: int) -> None:
        """Add the PNG file `picture`, which was drawn at this `iteration`."""
        from PIL import Image

        with Image.open(picture) as image:
            self._writer.add_image("samples", np.array(image.convert("RGB")), iteration, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()
