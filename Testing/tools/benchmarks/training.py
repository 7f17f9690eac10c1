"""Preparation, and training against plain PyTorch: at full size on a GPU, and reduced on the CPU."""

import time
from contextlib import closing

import SimpleITK as sitk
import torch

import mrsynth
from mrsynth.core.devices import choose_device
from mrsynth.training.config import configure
from mrsynth.training.data.batches import Feeder, Pool
from mrsynth.training.data.cache import read_index
from mrsynth.training.loop.loop import batch_sizes, fast_arithmetic
from mrsynth.training.loop.stepper import WARM_UP_STEPS, Speed, Stepper
from mrsynth.training.objectives.methods import build_objective
from mrsynth.training.processes import Processes
from Testing.support.label_phantom import label_phantom
from Testing.support.models import phantom_image
from Testing.support.plain_mrgan import PlainMRGAN
from Testing.support.training_data import write_dataset
from Testing.tools.benchmarks.harness import SIZES, Bench

REDUCED_MRGAN = {"slices.size": 64, "slices.pixel_mm": 4.0, "network.width": 32, "options.discriminator_width": 32}


def run(bench: Bench) -> None:
    _preparation(bench)
    device = choose_device()
    data = dataset(bench)
    _mrgan(bench, data, device)
    for recipe, source in (("unet", "t1"), ("unet-simulated-ct", "ct")):
        trial = Trial(bench, data, recipe, {}, source, device)
        seconds, _ = trial.ours(Speed(), trial.config.recipe.batch)
        whole = f"{seconds * trial.config.recipe.iterations:.0f} s for its {trial.config.recipe.iterations}"
        bench.report(f"Training, {recipe} recipe, {device.type}", f"{seconds * 1e3:.0f} ms an iteration; {whole}")


def dataset(bench):
    data = write_dataset(bench.folder / "phantoms", "ab", ("t1", "t2", "ct"), (24, 128, 112), (6.0, 1.8, 1.8))
    labels, spacing = label_phantom()
    (image := sitk.GetImageFromArray(labels)).SetSpacing(spacing[::-1])
    (data / "c").mkdir()
    sitk.WriteImage(image, data / "c" / "labels.nii.gz")
    return data


def _preparation(bench):
    for size in bench.sizes:
        subject = bench.folder / f"pair-{size.split()[0]}"
        subject.mkdir()
        (subject / "ct.nrrd").hardlink_to(bench.volume(size))
        t2 = phantom_image("t2", *SIZES["30 slices"])
        t2.SetOrigin([mm + 5 for mm in t2.GetOrigin()])
        sitk.WriteImage(t2, subject / "t2.nii.gz")
        (first, peak), (again, _) = (bench.command("prepare", subject, "-o", f"{subject}-cache") for _ in range(2))
        bench.report(f"`prepare`, a CT of {size} and a T2", f"{first:.1f} s, {peak:.1f} GB; {again:.1f} s when cached")


def _mrgan(bench, data, device):
    full = device.type == "cuda"
    trial = Trial(bench, data, "mrgan", {} if full else REDUCED_MRGAN, "ct", device)
    name = f"MR-GAN, {torch.cuda.get_device_name() if full else 'reduced to 64 pixels and half the filters, cpu'}"
    plain, expected = trial.plain()
    bench.report(f"{name}: plain PyTorch", f"{plain * 1e3:.0f} ms an iteration")
    ways = [("batch 1", Speed(), 1), ("batch 8", Speed(), 8)]
    for way, speed, batch in ways + [("batch 1, compiled", Speed(compile=True), 1)] * full:
        seconds, losses = trial.ours(speed, batch)
        result = f"{seconds / batch * 1e3:.0f} ms a sample, {plain * batch / seconds:.1f} times faster"
        if batch == 1:
            gaps = (losses / expected - 1).abs().mean(1)
            result += (
                f"; losses differ by {gaps[0]:.1%} in the first iteration, {gaps[-1]:.1%} in iteration {len(gaps)}"
            )
        bench.report(f"{name}: {way}", result)


class Trial:
    """Every way of training starts from the same weights and sees the same slices."""

    def __init__(self, bench, data, recipe, changes, source, device):
        self.cache, self.device = bench.folder / f"cache-{recipe}", device
        self.steps = 1 if bench.quick else 100 if device.type == "cuda" else 10
        changes = changes | {"registration": "none"}
        mrsynth.prepare(data, self.cache, source=source, recipe=recipe, changes=changes)
        self.config = configure(self.cache, self.cache, recipe=recipe, changes=changes)

    def ours(self, speed, batch):
        objective, feeder = self._start(batch)
        with closing(Stepper(objective, feeder.batches, feeder.processes, speed)) as stepper, fast_arithmetic():
            return self._time(feeder, lambda: stepper(1.0))

    def plain(self):
        objective, feeder = self._start(1)
        plain = PlainMRGAN(objective)

        def step():
            lone, paired = (objective.jittered_slices(feeder.batches, paired) for paired in (False, True))
            return torch.tensor(plain.step(*lone, *paired))

        with fast_arithmetic():
            return self._time(feeder, step)

    def _start(self, batch):
        torch.manual_seed(0)
        objective = build_objective(self.config.recipe, self.config.description).to(self.device)
        stacks = read_index(self.cache, self.config.slicing).stacks
        neighbours = self.config.description.preprocessing.neighbours
        pools = {name: Pool(self.cache, stacks, channels, neighbours) for name, channels in objective.pools.items()}
        return objective, Feeder(pools, batch_sizes(objective, pools, batch), 0, Processes(self.device))

    def _time(self, feeder, step):
        """Seconds for an iteration, and the losses of the untimed first ones, which end with two replays."""

        def steps(numbers):
            return torch.stack([(feeder.load(number), step())[1] for number in numbers]).cpu()

        first = steps(range(WARM_UP_STEPS + 2 if self.device.type == "cuda" else 2))
        start = time.perf_counter()
        steps(range(len(first), len(first) + self.steps))
        return (time.perf_counter() - start) / self.steps, first
