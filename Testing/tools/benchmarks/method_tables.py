"""Train the published methods' variants and print a table of scores for each method.

python -m Testing.tools.benchmarks.method_tables DATA -o RUNS

DATA holds ct-mr/ and t1-t2/, each with train/ and test/ folders of subjects. Without a GPU, all is reduced.
"""

import argparse
from pathlib import Path

import torch

import mrsynth
from mrsynth.evaluation.metrics.image import METRICS

SHOWN = ("mae", "psnr", "ssim")
NARROW = {"network.width": 16, "options.discriminator_width": 16, "options.learning_rate": 1e-3}


def reduction(recipe):
    """A quarter of the side and of the filters, and a higher rate to suit the few iterations."""
    if recipe.startswith("mrgan"):
        return NARROW | {"slices.size": 64, "slices.pixel_mm": 4.0, "network.blocks": 3}
    size = int(recipe.rpartition("-")[2]) // 4
    return NARROW | {"slices.size": size, "slices.pixel_mm": 256 / size, "network.levels": size.bit_length() - 1}


def table(title, train, test, source, variants, options):
    models = []
    for name, (recipe, changes) in variants.items():
        # With so few pairs none is held out, so each run keeps its last weights.
        changes = changes | {"validation_share": 0, "test_share": 0} | (reduction(recipe) if options.reduced else {})
        settings = {"source": source, "recipe": recipe, "changes": changes, "iterations": options.iterations}
        models.append(mrsynth.train(train, options.output / name, **settings))
    scores = mrsynth.compare(test, models, lesions=False)
    print(f"\n{title}; {len(scores.patients)} test patients; {options.iterations} iterations\n")
    print("| Training |", " | ".join(f"{region} {METRICS[one]}" for region in ("Head", "Brain") for one in SHOWN), "|")
    print("|---" * (1 + 2 * len(SHOWN)) + "|")
    for model in scores.models:
        means = [(scores.summary(model, region, one).mean, one) for region in ("head", "brain") for one in SHOWN]
        print(f"| {model} |", " | ".join(f"{value:.{2 if one == 'ssim' else 1}f}" for value, one in means), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the runs, which resume")
    parser.add_argument("--iterations", type=int, help="default: 2000 on a GPU, 600 on the CPU")
    options = parser.parse_args()
    options.reduced = not torch.cuda.is_available()
    options.iterations = options.iterations or (600 if options.reduced else 2000)
    ct_mr, t1_t2 = options.data / "ct-mr", options.data / "t1-t2"
    mrgans = {recipe: (recipe, {}) for recipe in ("mrgan-paired", "mrgan-unpaired", "mrgan")}
    table("CT to T2", [ct_mr / "train", t1_t2 / "train"], ct_mr / "test", "ct", mrgans, options)
    scales = {"simple": "simple-8bit", "adaptive": "adaptive-8bit", "float": "mr-median"}
    ways = (("simple", 256), ("simple", 512), ("adaptive", 512), ("float", 512))
    pix2pixes = {f"{way}-{size}": (f"pix2pix-{size}", {"slices.mr_scale": scales[way]}) for way, size in ways}
    table("T1 to T2", t1_t2 / "train", t1_t2 / "test", "t1", pix2pixes, options)


if __name__ == "__main__":
    main()
