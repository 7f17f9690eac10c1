"""Slices from the cache, drawn at random and kept on the device."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mrsynth.core.errors import MRSynthError
from mrsynth.training.data.cache import Stack
from mrsynth.training.processes import Processes

OPEN_FILES = 64  # for each pool; a memory map holds a file descriptor
RESIDENT_SHARE = 0.5  # of a GPU's free memory
UNIFORM, DRAWS = "uniform", 4
Batches = dict[str, dict[str, Tensor]]
"""By pool, then by channel: (batch, slice, row, column). Under UNIFORM, each sample has DRAWS uniform numbers, which
unlike torch's own do not depend on how the batch is shared among processes."""

log = logging.getLogger(__name__)


class Pool:
    """The usable slices of the stacks that have all of `channels`, each with its neighbours."""

    def __init__(self, cache: Path, stacks: Sequence[Stack], channels: Sequence[str], neighbours: int) -> None:
        self.cache, self.channels = cache, channels
        self.stacks = [stack for stack in stacks if stack.has(*channels)]
        offsets = np.arange(-neighbours, neighbours + 1)
        lengths = [stack.usable[-1] + 1 for stack in self.stacks]
        # Rows number the slices of all stacks in one run.
        self._starts = np.cumsum([0, *lengths])
        samples = [
            start + (np.array(stack.usable)[:, None] + offsets * stack.neighbour_step).clip(0, stack.usable[-1])
            for start, stack in zip(self._starts, self.stacks, strict=False)
        ]
        self.rows = np.concatenate([np.empty((0, len(offsets)), np.int64), *samples])
        self._array = lru_cache(OPEN_FILES)(self._open)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def patients(self) -> int:
        return len({stack.subject for stack in self.stacks})

    @property
    def subjects(self) -> np.ndarray:
        """Whose each of `rows` is."""
        return np.repeat([stack.subject for stack in self.stacks], [len(stack.usable) for stack in self.stacks])

    @property
    def row_count(self) -> int:
        return int(self._starts[-1])

    def chances(self, by_site: bool) -> np.ndarray:
        """The chance of each of `rows` that draws all patients equally often, or all sites and their patients."""
        slices = Counter[str]()
        for stack in self.stacks:
            slices[stack.subject] += len(stack.usable)
        site_of = {stack.subject: stack.site if by_site else "" for stack in self.stacks}
        patients = Counter(site_of.values())
        chances = [1 / (len(patients) * patients[site_of[one.subject]] * slices[one.subject]) for one in self.stacks]
        return np.repeat(chances, [len(stack.usable) for stack in self.stacks])

    def read(self, rows: np.ndarray) -> Tensor:
        """(channel, *rows.shape, row, column) float16."""
        planes = []
        for row in rows.ravel():
            number = int(np.searchsorted(self._starts, row, "right")) - 1
            wanted = [self.stacks[number].channels.index(name) for name in self.channels]
            planes.append(self._array(number)[row - self._starts[number], wanted])
        return torch.from_numpy(np.stack(planes, axis=1)).unflatten(1, rows.shape)

    def upload(self, device: torch.device) -> Tensor:
        """All rows on the `device`, as (channel, row, *slice) float16."""
        side = self._array(0).shape[2:]
        slices = torch.empty(len(self.channels), self.row_count, *side, dtype=torch.float16, device=device)
        for number, (stack, start) in enumerate(zip(self.stacks, self._starts, strict=False)):
            planes = torch.from_numpy(np.array(self._array(number))).to(device)
            wanted = [stack.channels.index(name) for name in self.channels]
            slices[:, start : start + len(planes)] = planes[:, wanted].transpose(0, 1)
        return slices

    def _open(self, number: int) -> np.ndarray:
        path = self.cache / self.stacks[number].file
        try:
            return np.load(path, "r")
        except (ValueError, EOFError) as error:
            raise MRSynthError(f"{path} is damaged. Delete its folder and train again.") from error


class Feeder:
    """Refills `batches` in place, as a CUDA graph needs. Every draw follows from the seed and the iteration.

    Args:
        pools: What to draw from, by name.
        batch: The samples of each pool that one process takes in a step: one number, or one for each pool.
        seed: The run's.
        processes: Those that share the batch.
        resident: Copy the dataset to the device once. By default that is done if it fits on a GPU.
        balance: What is drawn equally often within a pool: "slices", "patients" or "sites".
    """

    def __init__(
        self,
        pools: Mapping[str, Pool],
        batch: int | Mapping[str, int],
        seed: int,
        processes: Processes,
        resident: bool | None = None,
        balance: str = "slices",
    ) -> None:
        self.pools, self.seed, self.processes = pools, seed, processes
        self.sizes = dict.fromkeys(pools, batch) if isinstance(batch, int) else batch
        self._chances = {name: pool.chances(balance == "sites") for name, pool in pools.items() if balance != "slices"}
        device = processes.device
        shapes = {name: pool.read(pool.rows[0]).shape for name, pool in pools.items()}
        self._slices = {
            name: torch.empty(channels, self.sizes[name], *rest, device=device)
            for name, (channels, *rest) in shapes.items()
        }
        self.batches: Batches = {
            name: dict(zip(pool.channels, self._slices[name], strict=True))
            | {UNIFORM: torch.empty(self.sizes[name], DRAWS, device=device)}
            for name, pool in pools.items()
        }
        if resident is None:
            size = sum(2 * pools[name].row_count * shape.numel() // shape[1] for name, shape in shapes.items())
            resident = device.type == "cuda" and size < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
            if device.type == "cuda" and not resident:
                log.info("The slices take %.1f GB, so they are read from the cache at each step.", size / 1e9)
        self._resident = {name: pool.upload(device) for name, pool in pools.items() if resident}

    def load(self, iteration: int) -> None:
        """All processes draw one large batch, and each takes its share. Also seeds torch for the step."""
        rank, count = self.processes.rank, self.processes.count
        random = np.random.default_rng([self.seed, iteration])
        for name, pool in self.pools.items():
            batch = self.sizes[name]
            share = slice(rank * batch, (rank + 1) * batch)
            rows = pool.rows[random.choice(len(pool), batch * count, p=self._chances.get(name))[share]]
            draws = random.random((batch * count, DRAWS), np.float32)[share]
            if name in self._resident:
                self._slices[name].copy_(self._resident[name][:, self._send(torch.from_numpy(rows))])
            else:
                self._slices[name].copy_(self._send(pool.read(rows)))
            self.batches[name][UNIFORM].copy_(self._send(torch.from_numpy(draws)))
        self._seed_torch(int(random.integers(2**62)) + rank)

    def _seed_torch(self, seed: int) -> None:
        """torch.manual_seed would also queue a call, with its traceback, for each kind of GPU that is absent."""
        torch.default_generator.manual_seed(seed)
        if (kind := self.processes.device.type) != "cpu":
            getattr(torch, kind).manual_seed(seed)

    def _send(self, tensor: Tensor) -> Tensor:
        """From pinned memory, a copy does not wait for the GPU."""
        if self.processes.device.type == "cuda":
            return tensor.pin_memory().to(self.processes.device, non_blocking=True)
        return tensor.to(self.processes.device)
