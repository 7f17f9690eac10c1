"""The model files that a run leaves, and their cards. A card gives counts, and never a name, an ID or a path."""

from dataclasses import replace

from mrsynth.datasets.scans import TEST
from mrsynth.models.catalogue import REVERSE_MODEL, RUN_MODEL, UNFINISHED
from mrsynth.models.description import Card, Description, ModelInfo, SeenScans
from mrsynth.models.patients import salted, seen_by
from mrsynth.models.storage import save_model
from mrsynth.training.data.cache import LABELS, key_of
from mrsynth.training.loop.measuring import counted
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.setup import RunSetup

WINDOWED_CT = " It gives windowed CT, 0 to 80, and not Hounsfield units: air reads 0 and bone 80."
NO_DOSE = " Its Hounsfield units have not been validated for dose calculation."
TERMS = "Those of the training data, which the trainer does not know. Research use only."
FAILURES = (
    "Nobody has reviewed its images. It can erase a lesion or invent one, and scans unlike the training data "
    "(another scanner, sequence, age or disease) give worse results than the figures here."
)


def save_models(
    setup: RunSetup, objective: Objective, iteration: int, accuracy: str = UNFINISHED, lesions: str = ""
) -> ModelInfo:
    """Write the generators of `objective`, at this `iteration`, as the models of the run `setup`.

    `accuracy` and `lesions` are those parts of the card, which only a finished run has.
    """
    model, parent = setup.description, setup.parent
    card = Card(
        summary=_summary(setup, model, iteration),
        training_data=_training_data(setup, objective),
        terms=TERMS + (f" Also those of the first model: {parent.description.card.terms}" if parent else ""),
        accuracy=accuracy,
        lesions=lesions,
        known_failures=FAILURES + NO_DOSE * any(one.in_hounsfield_units for one in model.targets),
    )
    reverse = None if objective.reverse is None else objective.reverse.state_dict()
    model = replace(model, card=card, has_reverse=reverse is not None)
    model = replace(model, statistics=_statistics(setup, objective), patients=_patients(setup))
    if reverse is not None:
        summary, unmeasured = _summary(setup, model.reversed(), iteration), "Not measured for this direction."
        turned = replace(model.reversed(), card=replace(card, summary=summary, accuracy=unmeasured, lesions=""))
        save_model(setup.run / REVERSE_MODEL, turned, reverse)
    return save_model(setup.run / RUN_MODEL, model, objective.generator.state_dict(), reverse)


def _summary(setup: RunSetup, model: Description, iteration: int) -> str:
    start = f", from the model {setup.parent.identity}" if setup.parent else ""
    method = f"the {setup.recipe.objective} method: {counted(iteration, 'iteration')}{start}"
    return f"{model.direction}, by {method}." + WINDOWED_CT * any(one.is_windowed_ct for one in model.targets)


def _training_data(setup: RunSetup, objective: Objective) -> str:
    parts = []
    for name, pool in setup.training_pools(objective).items():
        what = {"paired": "paired", LABELS: "label-map"}.get(name, pool.channels[0].upper())
        parts.append(f"{len(pool)} {what} slices of {counted(pool.patients, 'patient')}")
    text = f"{'; '.join(parts)}." + " The CT was simulated." * setup.recipe.simulates_ct
    return f"{text} Before that: {setup.parent.description.card.training_data}" if setup.parent else text


def _statistics(setup: RunSetup, objective: Objective) -> dict[str, list[float]]:
    """The least and greatest of each measure of the sources that the weights have seen."""
    values = {name: [*span] for name, span in setup.parent.description.statistics.items()} if setup.parent else {}
    for stack in (stack for pool in setup.training_pools(objective).values() for stack in pool.stacks):
        for name, value in stack.measures.items():
            values.setdefault(name, []).append(round(value, 3))
    return {name: [min(seen), max(seen)] for name, seen in values.items()}


def _patients(setup: RunSetup) -> tuple[SeenScans, ...]:
    """The salt follows from the run and not from chance, so that a repeated run gives the same file."""
    inherited = seen_by(setup.parent) if setup.parent else ()
    # Whom an earlier run kept back says nothing about this one.
    earlier = [replace(seen, digests=seen.digests | {TEST: []}) for seen in inherited]
    splits = {digest: setup.splits[subject] for subject, own in setup.prepared.contents.items() for digest in own}
    return (salted(splits, key_of(setup.prepared.data, setup.record.settings, setup.splits)), *earlier)
