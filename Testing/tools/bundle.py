"""Measure a trained run on held-out scans, write its card, and make it a bundled model.

python -m Testing.tools.bundle ct RUN TEST_PAIRS... --lesions CT...

It prints the figures that docs/models.md states.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, stats

import mrsynth
from mrsynth.calibration import calibrate
from mrsynth.datasets.find import survey
from mrsynth.evaluation.lesion_test import LesionFigures, lesion_tests
from mrsynth.evaluation.lesion_test.inventions import invented_areas_mm2, inventions_text
from mrsynth.models.catalogue import BUNDLED_FOLDER, SUFFIX, find_model
from mrsynth.models.description import Card
from mrsynth.models.storage import load_generator, save_model
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import read_volume

GRADIENT_BLUR_MM = 2.0
HEADS = (
    "whole-head MR of 9 adults with multiple sclerosis: 6 from Bawil et al. (MRI_MS_Insights) and 3 from Lesjak et al. "
    "2016"
)
TERMS = (
    "Weights: Apache-2.0. The heads are CC BY (Lesjak et al.) and MIT or CC BY 4.0 (Bawil et al.). {} These terms were "
    "read in the GitHub repositories that hold the data, not at the publishers' sites. Research use only."
)
CAUTION = (
    "It has not been validated clinically. It can miss findings and invent others, so read it beside its source. The "
    "expected error cannot flag a lesion that the source does not show. Children are untested. "
)
MR_CARD = {
    "training_data": (
        f"Only 25 people: {HEADS}, and skull-stripped MR of 12 gliomas (BraTS 2018's TCGA cases; Menze et al. 2015, "
        "Bakas et al. 2017), 3 people with multiple sclerosis (Lesjak et al. 2018) and 1 chronic stroke (C-STAR, Chris "
        "Rorden). Oedema and blood were also drawn in."
    ),
    "terms": TERMS.format("The gliomas are CC BY (known at second hand), the other brains CC BY and MIT."),
}
CARDS = {
    "ct": Card(
        summary="A T2-like, an MP-RAGE-like T1 and a FLAIR-like image from a head CT in Hounsfield units.",
        training_data=(
            f"Only 29 people: {HEADS}, and 20 whole-head label maps (Billot et al. 2023, SynthSeg). No real CT was "
            "used: the CT was simulated from these, and all acute disease was drawn."
        ),
        terms=TERMS.format("The label maps come from an Apache-2.0 repository and have no statement of their own."),
        known_failures=CAUTION
        + "A CT cannot tell how a finding looks on MR, so the look follows from the density alone. All that is denser "
        "than brain, clot or mass, is dark on T2 and bright on T1, and more so the denser it is; a dense clot is "
        "bright on FLAIR too. All that is "
        "more lucent is bright on T2 and FLAIR and dark on T1, but a wide cavity of fluid is dark on FLAIR. Calcium, "
        "metal and air are dark. A thin subdural is plainer on T1 and FLAIR than on T2, and can be missed where the "
        "skull's glow is strong. A faint lucency can fade. The roof of a ventricle, or a squeezed one, can be drawn as "
        "oedema, and a dense rim in a coarsely rounded CT as blood. Isodense lesions and fine sulci are lost, and "
        "noise can become spots. The face and neck are approximate. Contrast agent, metal, frames and subarachnoid "
        "blood have been tested only in simulation.",
    ),
    "t1-t2": Card(
        summary="A T2-like image from a T1 of the head, with or without the skull.",
        **MR_CARD,
        known_failures=CAUTION
        + "Lesions that are faint on T1, as many plaques and some tumours are, come out faint or not at all. What is "
        "bright on T1 is drawn dark, so enhancing lesions get the wrong contrast. Fat-suppressed T1 gives a wrong "
        "scalp and orbits.",
    ),
    "t2-t1": Card(
        summary="A T1-like image from a T2 of the head, with or without the skull.",
        **MR_CARD,
        known_failures=CAUTION
        + "It cannot show enhancement. A lesion that is dark on T2 is drawn bright, like subacute blood, so calcium "
        "and fresh or old blood get the wrong contrast. The scalp's brightness is guessed.",
    ),
}


def measure(synthesizer, source, acquired):
    result, scan = synthesizer(source, uncertainty=True), calibrate(acquired)
    interior = scan.on_own_grid(scan.head.interior().view(np.uint8))
    found = mrsynth.evaluate(result.image, acquired, alignment="aligned", masks={"interior": interior}, force=True)
    inside = sitk.GetArrayFromImage(interior) > 0
    ours, theirs = (
        np.hypot(*np.gradient(sitk.GetArrayFromImage(image).clip(*found.window), axis=(1, 2)))
        for image in (found.synthetic, found.acquired)
    )
    error = np.abs(sitk.GetArrayFromImage(found.difference))[inside]
    blurred = ndimage.gaussian_filter(ours, GRADIENT_BLUR_MM / acquired.GetSpacing()[0], axes=(1, 2))
    return {
        **{
            f"{region} {name}": getattr(found.figures[region], name)
            for region in ("head", "interior")
            for name in ("mae", "ssim", "psnr")
        },
        "invention mm2": max(invented_areas_mm2(result.image, scan), default=0),
        "sharpness": ours[inside].mean() / theirs[inside].mean(),
        "rank": stats.spearmanr(sitk.GetArrayFromImage(result.expected_error)[inside], error).statistic,
        "gradient rank": stats.spearmanr(blurred[inside], error).statistic,
    }


def mean_of(rows):
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def mean_lesions(tests):
    return LesionFigures(
        mean_of([test.contrast for test in tests]),
        float(np.mean([test.far_change for test in tests])),
        float(np.mean([test.spots_per_litre for test in tests])),
        mean_of([test.findings for test in tests]),
        None if tests[0].streak is None else float(np.mean([test.streak for test in tests])),
    )


def first_pairs(datasets, source, target):
    """Those of the first dataset that has any."""
    for dataset in datasets:
        if cases := [case for case in survey([dataset], source, target).cases if case.has(source, target)]:
            return [[case.scans[contrast].read() for contrast in (source, target)] for case in cases]
    raise SystemExit(f"No dataset has a {source} and a {target} of one subject.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CARDS)
    parser.add_argument("run", type=Path)
    parser.add_argument("pairs", type=Path, nargs="+", help="folders of held-out subjects whose scans share a grid")
    parser.add_argument("--lesions", type=Path, nargs="+", required=True, help="held-out scans to insert lesions into")
    parser.add_argument("--aligned", nargs="+", default=[], help="the targets whose pairs agree to within 3 mm")
    parser.add_argument("--average", type=Path, nargs="+", default=[], help="earlier stages to average the run with")
    options = parser.parse_args()
    path, stages = (
        BUNDLED_FOLDER / f"{options.name}{SUFFIX}",
        [find_model(one) for one in (options.run, *options.average)],
    )
    states = [load_generator(stage).state_dict() for stage in stages]
    weights = {name: sum(state[name] for state in states) / len(states) for name in states[0]}
    save_model(path, stages[0].description, weights, float16=True)
    whole = Synthesizer(path)
    model, accuracy, lesions = whole.description, [], []
    tests = [lesion_tests(whole, read_volume(path)) for path in options.lesions]
    for target in model.target_contrasts:
        pairs, synthesizer = first_pairs(options.pairs, model.source, target), Synthesizer(path, target=target)
        rows = [measure(synthesizer, *pair) for pair in pairs]
        figures, kept = mean_of(rows), mean_lesions([one[target] for one in tests])
        accuracy.append(
            f"{target.label}, on {len(pairs)} other people's real scans: MAE {figures['head mae']:.1f}, PSNR "
            f"{figures['head psnr']:.1f} dB, SSIM {figures['head ssim']:.2f}; the expected error's rank correlation "
            f"with the real one is {figures['rank']:.2f}."
        )
        lesions.append(f"{target.label}: {kept.text()}")
        if target in options.aligned:
            lesions.append(inventions_text([[row["invention mm2"]] for row in rows]))
            print(f"{target}: {lesions[-1]}")
        for name, value in (figures | kept.rows()).items():
            print(f"{target} {name}: {value:.3f}")
    card = replace(
        CARDS[options.name],
        accuracy=" ".join([*accuracy, "All are over the head, on a scale of 0 to 255."]),
        lesions=" ".join([*lesions, f"The inserted ones are means over {len(tests)} people's scans."]),
    )
    save_model(path, replace(model, card=card), weights, float16=True)


if __name__ == "__main__":
    main()
