"""The model files that a run leaves, and their cards. A card gives counts, and never a name, an ID or a path."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from mrsynth.datasets.scans import TEST
from mrsynth.models.catalogue import REVERSE_MODEL, RUN_MODEL, UNFINISHED
from mrsynth.models.description import Card, Description, ModelInfo, SeenScans
from mrsynth.models.patients import salted, seen_by
from mrsynth.models.storage import save_model
from mrsynth.networks.anatomy_layout import ANATOMY
from mrsynth.training.data.cache import LABELS, key_of
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.setup import Run

WINDOWED_CT = "It gives windowed CT, 0 to 80, and not Hounsfield units: air reads 0 and bone 80."
NO_DOSE = "Its Hounsfield units have not been validated for dose calculation."
TERMS = "Those of the training data, which the trainer does not know. Research use only."
FAILURES = (
    "Nobody has reviewed its images. It can erase a lesion or invent one, and scans unlike the training data "
    "(another scanner, sequence, age or disease) give worse results than the figures here."
)


def save_models(
    run: Run,
    objective: Objective,
    iteration: int,
    accuracy: str = UNFINISHED,
    lesions: str = "",
    warnings: Sequence[str] = (),
) -> ModelInfo:
    """Write the generators of `objective` as the models of the `run`. At `iteration` 0 they are the first model's.

    Only a finished run has the card's `accuracy` and `lesions`, and `warnings` for its known failures.
    """
    model, parent = run.config.description, run.config.parent
    failures = [*warnings, FAILURES]
    if any(one.in_hounsfield_units for one in model.targets):
        failures.append(NO_DOSE)
    card = Card(
        summary=_summary(run, model, iteration),
        training_data=_training_data(run, objective),
        terms=TERMS + (f" Also those of the first model: {parent.description.card.terms}" if parent else ""),
        accuracy=accuracy,
        lesions=lesions,
        known_failures=" ".join(failures),
    )
    model = replace(model, card=card, statistics=_statistics(run, objective), patients=_patients(run))
    if parent and not iteration:
        first = parent.description
        card = replace(card, training_data=first.card.training_data)
        model = replace(model, card=card, statistics=first.statistics, preprocessing=first.preprocessing)
    reverse = None
    if objective.reverse is not None and (iteration or (parent and parent.description.has_reverse)):
        reverse, model = objective.reverse.state_dict(), replace(model, has_reverse=True)
        summary, unmeasured = _summary(run, model.reversed(), iteration), "Not measured for this direction."
        turned = replace(model.reversed(), card=replace(card, summary=summary, accuracy=unmeasured, lesions=""))
        save_model(run.folder / REVERSE_MODEL, turned, reverse)
    return save_model(run.folder / RUN_MODEL, model, objective.generator.state_dict(), reverse)


def counted(number: int, noun: str) -> str:
    """As in "1 patient" and "2 patients"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _summary(run: Run, model: Description, iteration: int) -> str:
    parent = run.config.parent
    origin = f"by the {run.config.recipe.objective} method: {counted(iteration, 'iteration')}"
    if parent:
        origin = f"{origin}, from" if iteration else "with the unchanged weights of"
        origin += f" the model {parent.identity}"
    summary = f"{model.direction}, {origin}."
    return f"{summary} {WINDOWED_CT}" if any(one.is_windowed_ct for one in model.targets) else summary


def _training_data(run: Run, objective: Objective) -> str:
    counts = []
    for name, pool in run.training_pools(objective).items():
        what = {"paired": "paired", LABELS: "label-map", ANATOMY: "label-map"}.get(name, pool.channels[0].upper())
        counts.append(f"{len(pool)} {what} slices of {counted(pool.patients, 'patient')}")
    sentences = [f"{'; '.join(counts)}."]
    if run.config.slicing.simulated:
        sentences.append("The CT was simulated.")
    sentences.append(f"{'Invented' if objective.draws_lesions else 'No'} lesions were drawn into the slices.")
    warnings = Counter(warning for stack in run.prepared.stacks for warning in dict.fromkeys(stack.warnings))
    sentences += [f"Of {counted(count, 'pair')}: {warning}" for warning, count in warnings.items()]
    if run.config.parent:
        sentences.append(f"Before that: {run.config.parent.description.card.training_data}")
    return " ".join(sentences)


def _statistics(run: Run, objective: Objective) -> dict[str, list[float]]:
    """The least and greatest of each measure of the sources that the weights have seen."""
    parent = run.config.parent
    values = {name: [*span] for name, span in parent.description.statistics.items()} if parent else {}
    for stack in (stack for pool in run.training_pools(objective).values() for stack in pool.stacks):
        for name, value in stack.measures.items():
            values.setdefault(name, []).append(round(value, 3))
    return {name: [min(seen), max(seen)] for name, seen in values.items()}


def _patients(run: Run) -> tuple[SeenScans, ...]:
    """The salt follows from the run and not from chance, so that a repeated run gives the same file."""
    inherited = seen_by(run.config.parent) if run.config.parent else ()
    # Whom an earlier run kept back says nothing about this one.
    earlier = [replace(seen, digests=seen.digests | {TEST: []}) for seen in inherited]
    splits = {digest: run.splits[subject] for subject, own in run.prepared.contents.items() for digest in own}
    return (salted(splits, key_of(run.prepared.data, run.record.settings, run.splits)), *earlier)
