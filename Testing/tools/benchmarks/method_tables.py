"""Repeat a published method's main experiment, at a size that one processor core trains in an hour.

python -m Testing.tools.benchmarks.method_tables mrgan SLICES -o RUNS
python -m Testing.tools.benchmarks.method_tables t1-t2 HEADS -o RUNS

Each dataset has train/ and test/ folders of subjects. The same command goes on where it was stopped.
"""

import argparse
import csv
import time
from pathlib import Path

import mrsynth
from mrsynth.evaluation.metrics.image import METRICS
from mrsynth.models.catalogue import is_finished
from mrsynth.reporting.tables import plain_text

PAIRS = 15
LAST_WEIGHTS = {"validation_share": 0, "test_share": 0}  # as in the articles; and no pair can be spared
# Fewer filters, and a higher rate to suit the few iterations.
NARROW = {"network.width": 16, "options.discriminator_width": 16, "options.learning_rate": 1e-3}
MRGAN = NARROW | {"iterations": 4000, "network.blocks": 4, "options.discriminator": "D4"}
MRGAN |= {"slices.size": 128, "slices.pixel_mm": 1.8, "slices.ct_scale": "ct-centred"}
# At the usual weights, so small a generator fools its discriminator with specks.
MRGAN |= {"options.voxel_weight": 500, "options.cycle_weight": 50}
PIX2PIX = NARROW | {"iterations": 4000, "options.voxel_weight": 1000}
UNET = ("unet", {"iterations": 1500, "batch": 4})
MRGAN_ARMS = {
    "mrgan": ("mrgan", MRGAN | {"options.paired_cycle_weight": 50}),
    "mrgan-paired": ("mrgan-paired", MRGAN),
    "mrgan-unpaired": ("mrgan-unpaired", MRGAN),
    "unet": UNET,
}
HALVED = {"slices.size": 128, "slices.pixel_mm": 2.0, "network.levels": 7}
SIMPLE, ADAPTIVE = (PIX2PIX | {"slices.mr_scale": f"{conversion}-8bit"} for conversion in ("simple", "adaptive"))
T1_T2_ARMS = {
    "simple-256": ("pix2pix-256", SIMPLE),
    "adaptive-128": ("pix2pix-256", ADAPTIVE | HALVED),
    "adaptive-256": ("pix2pix-256", ADAPTIVE),
    "adaptive-512": ("pix2pix-512", ADAPTIVE),
    "unet": UNET,
}


def few_pairs(data):
    """Evenly spread subjects keep both scans, and the others their CT and their MR in turn."""
    subjects = sorted((data / "train").iterdir())
    paired = subjects[:: len(subjects) // PAIRS][:PAIRS]
    lone = [subject for subject in subjects if subject not in paired]
    scans = [(subject, contrast) for subject in paired for contrast in ("ct", "t1")]
    scans += [(subject, ("ct", "t1")[number % 2]) for number, subject in enumerate(lone)]
    return scans, [(subject, contrast) for subject in sorted((data / "test").iterdir()) for contrast in ("ct", "t1")]


def two_to_one(data):
    """The article tests on a third of its patients, so every fourth training subject joins the test subjects."""
    subjects = sorted((data / "train").iterdir())
    held_out = [*subjects[2::4], *sorted((data / "test").iterdir())]
    groups = ([subject for subject in subjects if subject not in held_out], held_out)
    return [[(subject, contrast) for subject in group for contrast in ("t1", "t2")] for group in groups]


def manifest(path, scans):
    with path.open("w", newline="") as file:
        rows = [(subject.name, contrast, subject.absolute() / f"{contrast}.nii.gz") for subject, contrast in scans]
        csv.writer(file).writerows([("subject", "contrast", "path"), *rows])
    return path


def seconds(run):
    """The processor time that the `run` has taken, over all its starts."""
    clock = run.with_suffix(".seconds")
    return float(clock.read_text()) if clock.exists() else 0


def train(cases, run, **settings):
    started = time.process_time() - seconds(run)
    try:
        mrsynth.train(cases, run, **settings)
    finally:
        run.with_suffix(".seconds").write_text(f"{time.process_time() - started:.0f}")


def print_tables(scores, metrics, output):
    def cell(model, metric):
        found, digits = scores.summary(model, "head", metric), 1 if metric in ("mae", "psnr") else 3
        return f"{found.mean:.{digits}f} ± {found.high - found.mean:.{digits}f}"

    rows = [
        [model, f"{seconds(output / model) / 60:.0f}", *(cell(model, metric) for metric in metrics)]
        for model in scores.models
    ]
    print(f"\n{scores.direction}, inside the head: means and their 95 % intervals over {len(scores.patients)} people")
    print(plain_text(["Model", "Minutes", *(METRICS[metric] for metric in metrics)], rows))
    header, findings = scores.findings_table()
    print(
        plain_text(
            header, [[name, *(f"{one:.0f}" if one is not None else "" for one in row)] for name, *row in findings]
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=("mrgan", "t1-t2"))
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the runs and the reports")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="train just these, and score nothing")
    options = parser.parse_args()
    if options.experiment == "mrgan":
        split, directions, arms, common = few_pairs, [("ct", "t1")], MRGAN_ARMS, {"registration": "none"}
        metrics, bundled, alignment = ("mae", "psnr", "ssim"), ["ct-t1"], "aligned"
    else:
        split, directions, arms, common = two_to_one, [("t1", "t2"), ("t2", "t1")], T1_T2_ARMS, {}
        metrics, bundled, alignment = ("mae", "ssim", "relative_mae", "mi"), [], "auto"
    (output := options.output).mkdir(parents=True, exist_ok=True)
    cases, held_out = map(manifest, (output / "train.csv", output / "test.csv"), split(options.data))
    for source, target in directions:
        runs = {output / f"{source}-{target}-{name}": arm for name, arm in arms.items()}
        for run, (recipe, changes) in runs.items():
            if not is_finished(run) and run.name in (options.only or [run.name]):
                train(cases, run, source=source, target=target, recipe=recipe, changes=LAST_WEIGHTS | common | changes)
        if not options.only:
            files = {"report": output / f"{source}-{target}.html", "csv": output / f"{source}-{target}.csv"}
            scores = mrsynth.compare(held_out, [*runs, *bundled], alignment=alignment, overwrite=True, **files)
            print_tables(scores, metrics, output)


if __name__ == "__main__":
    main()
