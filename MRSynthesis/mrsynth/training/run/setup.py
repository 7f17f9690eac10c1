"""A run, fully decided."""

from dataclasses import dataclass
from pathlib import Path

from mrsynth.datasets.scans import TRAIN
from mrsynth.models.description import Description, ModelInfo
from mrsynth.training.data.batches import Pool
from mrsynth.training.data.cache import LABELS, Prepared, Stack
from mrsynth.training.objectives.base import Objective
from mrsynth.training.recipe import Recipe
from mrsynth.training.run.record import Record


@dataclass(frozen=True)
class RunSetup:
    """All that the training loop needs to know."""

    run: Path
    home: Path  # the folder that the user gave: `run`, or that of all folds
    recipe: Recipe
    description: Description
    prepared: Prepared
    splits: dict[str, str]  # by subject
    record: Record
    parent: ModelInfo | None  # the model that is fine-tuned

    @property
    def seed(self) -> int:
        return self.record.settings["seed"]

    def stacks(self, split: str) -> list[Stack]:
        """Those of the patients in this `split`."""
        return [stack for stack in self.prepared.stacks if self.splits[stack.subject] == split]

    def pool(self, channels: tuple[str, ...], split: str = TRAIN) -> Pool:
        """The slices of this `split` that have all the `channels`."""
        return Pool(self.prepared.folder, self.stacks(split), channels, self.description.preprocessing.neighbours)

    def training_pools(self, objective: Objective) -> dict[str, Pool]:
        """What `objective` draws its batches from. Label maps are optional, so their pool is left out if empty."""
        pools = {name: self.pool(channels) for name, channels in objective.pools.items()}
        return {name: pool for name, pool in pools.items() if len(pool) or name != LABELS}
