"""The default method with one more loss: the image should have as much of each spatial frequency as its target."""

import torch

from mrsynth.training.objectives.unet import UNetObjective


class WithSpectrum(UNetObjective):
    def __init__(self, description, spectrum_weight=0.5, **options):
        super().__init__(description, **options)
        self.loss_weights["spectrum"] = spectrum_weight

    def losses(self, outputs, examples):
        images = outputs[:, :, 0]  # (sample, target, row, column), in -1 to 1
        made, wanted = (torch.fft.rfft2(one, norm="ortho").abs() for one in (images, examples.targets))
        return super().losses(outputs, examples) | {"spectrum": (made - wanted).abs().mean()}
