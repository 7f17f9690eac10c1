"""Measure a trained anatomy network on label maps that it never saw, write its card, and make it the bundled one.

python -m Testing.tools.bundle_anatomy RUN LABEL_MAP...

Each map becomes healthy heads in 5 mm CT, which take the road that a user's scan takes. It prints the figures that
docs/anatomy.md states.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import interpolate

from mrsynth.core.scales import MR_UNIT
from mrsynth.core.structures import FINDINGS, STRUCTURES, VENTRICLES
from mrsynth.models.catalogue import BUNDLED_ANATOMY, DEFAULT_MODEL
from mrsynth.models.description import Card
from mrsynth.models.storage import load_generator, save_model
from mrsynth.networks.anatomy_layout import CONTRASTS
from mrsynth.synthesis.anatomy import NUMBERS
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training.simulation.whole_channels import LEFT, PLANES
from mrsynth.training.simulation.whole_heads import LabelMap

STEP_MM, SIZE, HEADS = 5.0, 224, 2
GROUPS = {"ventricles": VENTRICLES} | {one.name: (one,) for one in STRUCTURES[1:] if one not in FINDINGS}
CARD = Card(
    summary=(
        "Follows the CT model. It labels what lies inside the skull, and draws how the synthetic T2, T1 and FLAIR run "
        "within a thick slice."
    ),
    training_data=(
        "All of it was learnt from simulation: CT, MR and disease were drawn from only 17 whole-head label maps of "
        "adults (Billot et al. 2023, SynthSeg). It was trained on no real scan. Its input is the CT "
        "model's output."
    ),
    terms=(
        "Weights: Apache-2.0. The label maps come from an Apache-2.0 repository and have no statement of their own. "
        "These terms were read in the GitHub repository that holds the data. Research use only."
    ),
    lesions=(
        "Lucent tissue, dense tissue and collections are its guesses from drawn findings, and never a diagnosis. In "
        "the skull, each slab of a 1 mm image averages back to the CT model's image, with its findings and faults."
    ),
    known_failures=(
        "It has not been validated clinically. Detail within a slice is a guess. A CT hardly shows the borders of the "
        "small nuclei, so those follow a typical head more than the patient. The cortex is too thick, and takes in "
        "narrow sulci. Dura and venous sinuses count as other fluid. Streaks can be labelled as findings, and findings "
        "that are as dense as brain are labelled as brain. A cavity may be labelled as fluid or as ventricle. Children "
        "are untested."
    ),
)
array = sitk.GetArrayFromImage


def measure(synthesizer, head):
    """The figures of one simulated head."""
    ct = sitk.GetImageFromArray(head.ct(plain=True))
    ct.SetSpacing((1, 1, STEP_MM))
    thick, thin = (
        synthesizer.all_targets(ct, force=True, **options) for options in ({}, {"spacing": 1, "labels": True})
    )
    found, true = array(thin["t1"].segmentation.labels), NUMBERS[head.labels % LEFT, head.labels // LEFT]
    figures = {}
    for name, parts in GROUPS.items():
        ours, theirs = (np.isin(one, [number for part in parts for number in part.numbers]) for one in (found, true))
        figures[f"Dice, {name}"] = (
            2 * (ours & theirs & (found == true if len(parts) == 1 else True)).sum() / (ours.sum() + theirs.sum())
        )
        figures[f"volume error, {name}"] = abs(ours.sum() / theirs.sum() - 1)
    slices, planes = np.arange(ct.GetDepth()), (np.arange(len(true)) - PLANES // 2) / PLANES
    cubic = interpolate.CubicSpline(slices, np.eye(len(slices)))(planes.clip(0, slices[-1])).astype(np.float32)
    regions = {"head": head.maps["depth"][0].numpy().repeat(PLANES, 0) > 0, "skull": true > 0}
    errors = defaultdict(list)
    for contrast, truth in zip(CONTRASTS, head.mr * MR_UNIT, strict=True):
        ours, slabs = array(thin[contrast].image), array(thick[contrast].image)
        gaps = [np.abs(image - truth) for image in (ours, np.tensordot(cubic, slabs, 1).clip(0))]
        for name, region in regions.items():
            errors[f"error over cubic's, within the {name}"].append([gap[region].mean() for gap in gaps])
    return figures | {name: np.divide(*np.sum(pairs, axis=0)) for name, pairs in errors.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("maps", type=Path, nargs="+")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="the CT model that it follows")
    options = parser.parse_args()
    synthesizer, rows = Synthesizer(options.model, anatomy_model=options.run), []
    for seed, path in enumerate(options.maps):
        torch.manual_seed(seed)
        labels, random = sitk.DICOMOrient(sitk.ReadImage(path), "LPS"), np.random.default_rng(seed)
        label_map = LabelMap.of(array(labels), labels.GetSpacing()[::-1])
        heads = (label_map.head(STEP_MM, SIZE, 1.0, random, plain=True) for _ in range(HEADS))
        rows += [measure(synthesizer, head) for head in heads]
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    for name, value in means.items():
        print(f"{name}: {value:.3f} ({' '.join(f'{row[name]:.2f}' for row in rows)})")
    dice = ", ".join(f"{name} {means[f'Dice, {name}']:.2f}" for name in GROUPS)
    share = means["error over cubic's, within the head"]
    accuracy = (
        f"It was checked against no expert's outlines. On simulated 5 mm CT of {len(options.maps)} other label maps, "
        f"which the CT model had seen, Dice at 1 mm: {dice}. There its images have {share:.2f} of the error of cubic "
        "interpolation. Real scans will do worse."
    )
    model = synthesizer.anatomy_model
    description = replace(model.description, card=replace(CARD, accuracy=accuracy))
    save_model(BUNDLED_ANATOMY, description, load_generator(model).state_dict(), float16=True)


if __name__ == "__main__":
    main()
