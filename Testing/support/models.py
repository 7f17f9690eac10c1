"""Tiny models and phantom volumes that tests build for themselves."""

import json
from dataclasses import replace

import numpy as np
import safetensors.numpy
import SimpleITK as sitk
import torch

from mrsynth.core.contrasts import parse_contrasts
from mrsynth.models.description import (
    EXPECTED_ERROR,
    IMAGE,
    Architecture,
    Card,
    Description,
    Preprocessing,
    ScaledContrast,
)
from mrsynth.models.header import GRAPH, METADATA_KEY, read_fields
from mrsynth.models.storage import build_generator, save_model
from mrsynth.models.tensors import identity_of
from mrsynth.testing.phantom import head_phantom


def phantom_image(contrast="ct", shape=(24, 128, 112), spacing=(6.0, 1.8, 1.8), seed=0):
    """The phantom as an axial image, centred on the origin; `shape` and `spacing` are (slice, row, column)."""
    image = sitk.GetImageFromArray(head_phantom(contrast, shape, spacing, seed))
    image.SetSpacing(spacing[::-1])
    image.SetOrigin((-(np.array(shape) - 1) / 2 * spacing)[::-1].tolist())
    return image


def identity_model(
    path,
    source="ct",
    target="t2",
    *,
    has_reverse=False,
    statistics=None,
    source_scale=None,
    target_scale=None,
    **geometry,
):
    """Save a real U-Net whose weights pass its input through, with a constant expected error. Returns its path.

    `source` and `target` may be several, as "t1+t2". The last source is passed through: whole to the first target,
    at a half to the second, at a third to the third.
    """
    sources, targets = (
        tuple(
            ScaledContrast(one, scale or ("ct-window" if one.is_ct else "mr-median")) for one in parse_contrasts(names)
        )
        for names, scale in ((source, source_scale), (target, target_scale))
    )
    description = Description(
        sources,
        targets,
        Architecture("unet", {"widths": [4, 4]}, (IMAGE, EXPECTED_ERROR)),
        replace(Preprocessing(pixel_mm=1.8, size=128), **geometry),
        Card(summary="Passes its input through."),
        has_reverse,
        statistics or {},
    )
    network = build_generator(description)
    passed = description.input_channels - 1 - description.preprocessing.neighbours
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.Conv2d):
                for parameter in module.parameters():
                    parameter.zero_()
        for channel in range(4):  # one for each pixel of a 2 x 2 block
            network.stem[0][0].weight[channel, passed, 2 + channel // 2, 2 + channel % 2] = 1
            network.stem[1][0].weight[channel, channel, 1, 1] = 1
            for index in range(len(targets)):
                network.head.weight[8 * index + channel, channel, 1, 1] = 10 / (index + 1)
        network.head.bias.view(-1, 2, 4)[:] = torch.tensor([[-4], [-3.5]])
    weights = network.state_dict()
    return save_model(path, description, weights, weights if has_reverse else None).path


def rewritten(path, graph=None, **changes):
    """Give a model file another `graph`, or none as older files have, and other fields, with a checksum to match."""
    fields, tensors = read_fields(path) | changes, safetensors.numpy.load(path.read_bytes())
    del tensors[GRAPH]
    tensors |= {} if graph is None else {GRAPH: np.frombuffer(graph, np.uint8)}
    fields["identity"] = identity_of(fields, tensors)
    path.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(fields)}))
    return path


def with_voxels(image, voxels):
    """A new image on the grid of `image`."""
    result = sitk.GetImageFromArray(voxels)
    result.CopyInformation(image)
    return result
