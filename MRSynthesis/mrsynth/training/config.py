"""The one configuration of `prepare` and `train`. Needs only the standard library."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mrsynth.core.contrasts import Contrast, parse_contrasts
from mrsynth.core.errors import Hint, MRSynthError, WrongType
from mrsynth.core.notices import ALL
from mrsynth.datasets.pairing import MAX_DAYS
from mrsynth.models.anatomy import require_feeds_anatomy
from mrsynth.models.catalogue import BUNDLED_FOLDER, find_model, listed_model, user_folder
from mrsynth.models.description import CALIBRATION, MAX_CONTRASTS, Description, ModelInfo, ScaledContrast
from mrsynth.outputs import PathName, as_path
from mrsynth.training.data.cache import Slicing, cache_contrasts
from mrsynth.training.recipe import (
    DEFAULT_RECIPE,
    Recipe,
    chosen_settings,
    is_own,
    load_recipe,
    recipe_names,
    recorded_run,
)

Paths = PathName | Sequence[PathName]


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """All that decides a run's result, with every default filled in. `configure` makes it, and run.json stores it."""

    datasets: list[Path]
    output: Path
    recipe: Recipe
    description: Description  # of the model that is trained
    parent: ModelInfo | None  # the model that is fine-tuned
    seed: int
    folds: int | None
    patterns: Mapping[str, str]
    layout: str | None
    max_days: int
    allow: tuple[str, ...]
    # As the user gave them, but with absolute paths.
    recipe_name: str
    changes: Mapping[str, Any]
    start_from: str | None

    @property
    def slicing(self) -> Slicing:
        first = find_model(self.recipe.first_model) if self.recipe.first_model else None
        if first:
            require_feeds_anatomy(first)
        return Slicing(
            self.description.sources,
            self.description.targets,
            self.description.preprocessing,
            self.recipe.registration,
            simulated=self.recipe.simulates_ct or bool(first),
            unpaired=self.recipe.uses_unpaired,
            label_maps=self.recipe.uses_label_maps or bool(first),
            first_model=first,
            allow=self.allow,
        )

    @property
    def given_cache(self) -> Path | None:
        return self.datasets[0] if cache_contrasts(self.datasets[0]) else None

    @property
    def contrasts(self) -> tuple[str, str]:
        """The sources and the targets, each joined by +."""
        return "+".join(self.description.source_contrasts), "+".join(self.description.target_contrasts)

    def with_preprocessing(self, **changes: Any) -> "TrainingConfig":
        preprocessing = replace(self.description.preprocessing, **changes)
        return replace(self, description=replace(self.description, preprocessing=preprocessing))

    def settings(self, processes: int) -> dict[str, Any]:
        """What a record keeps as its `settings`, as JSON gives them back."""
        source, target = self.contrasts
        settings = {"source": source, "target": target, "seed": self.seed, "folds": self.folds}
        settings |= {"force": ALL in self.allow, "allow": [code for code in self.allow if code != ALL]}
        settings |= {"processes": processes, "from": self.parent.identity if self.parent else None}
        return json.loads(json.dumps(settings | asdict(self.recipe)))

    def chosen_settings(self) -> tuple[str, list[str]]:
        """The bundled recipe that the user built on, and the settings that they chose, by dotted name."""
        return chosen_settings(self.recipe_name, self.changes)

    def command(self) -> str:
        """The command line that asks for the same, for a POSIX shell."""
        source, target = self.contrasts
        options = {"source": source, "target": target, "recipe": self.recipe_name, "seed": self.seed}
        options |= {"folds": self.folds, "from": self.start_from, "layout": self.layout}
        options |= {"max-days": None if self.max_days == MAX_DAYS else self.max_days}
        words = ["mrsynth", "train", *(str(path.absolute()) for path in self.datasets)]
        words += ["-o", str(self.output.absolute())]
        words += [f"--{name}={value}" for name, value in options.items() if value is not None]
        words += [f"--set={name}={json.dumps(value)}" for name, value in self.changes.items()]
        words += [f"--pattern={contrast}={pattern}" for contrast, pattern in self.patterns.items()]
        words += [f"--allow={code}" for code in self.allow]
        return shlex.join(words)


def configure(
    datasets: Paths,
    output: PathName,
    *,
    source: str | None = None,
    target: str | None = None,
    recipe: str | Path = DEFAULT_RECIPE,
    changes: Mapping[str, Any] | None = None,
    seed: int | None = None,
    folds: int | None = None,
    start_from: str | Path | None = None,
    patterns: Mapping[str, str] | None = None,
    layout: str | None = None,
    max_days: int = MAX_DAYS,
    allow: tuple[str, ...] = (),
) -> TrainingConfig:
    """What these arguments of `train` mean with today's recipes and models. Refuses what cannot work."""
    folder, paths = as_path(output, "output"), _dataset_paths(datasets)
    _check_numbers(seed, folds)
    repeated = recorded_run(recipe)
    earlier = repeated.settings if repeated else {}
    if repeated and earlier.get("from") and not start_from:
        start_from = (repeated.parent or {}).get("given")
        if not (start_from and find_model(start_from).identity == earlier["from"]):
            raise MRSynthError(
                f"{recipe} started from the model {earlier['from']}.", hint=Hint("start_from", "give that or another")
            )
    loaded = load_recipe(recipe, changes)
    if loaded.own_code and not repeated and Path(recipe).is_file():
        sys.path.append(str(Path(recipe).absolute().parent))  # last, so that it hides no installed package
    parent, start_from = _find_parent(start_from, folder) if start_from else (None, None)
    usual_source, usual_target = cache_contrasts(paths[0]) or _contrasts_of(parent, start_from)
    source, target = source or earlier.get("source") or usual_source, target or earlier.get("target") or usual_target
    return TrainingConfig(
        datasets=paths,
        output=folder,
        recipe=loaded,
        description=_describe(loaded, source, target, parent),
        parent=parent,
        seed=earlier.get("seed", 0) if seed is None else seed,
        folds=folds or earlier.get("folds"),
        patterns=patterns or {},
        layout=layout,
        max_days=max_days,
        allow=allow or ((ALL,) if earlier.get("force") else tuple(earlier.get("allow", ()))),
        recipe_name=str(recipe if recipe in recipe_names() else Path(recipe).absolute()),
        changes=changes or {},
        start_from=start_from,
    )


def parent_target(parent: ModelInfo, target: Contrast) -> int:
    """The index of the parent's target that `target` starts from: itself if it is one, and else the chosen one."""
    known = parent.description.target_contrasts
    return known.index(target if target in known else parent.target)


def _dataset_paths(datasets: Paths) -> list[Path]:
    several = isinstance(datasets, Iterable) and not isinstance(datasets, str | bytes)
    paths = [as_path(path, "datasets") for path in (datasets if several else [datasets])]  # type: ignore[union-attr]
    if not paths or (len(paths) > 1 and any(map(cache_contrasts, paths))):
        raise MRSynthError("Give one or more datasets, or a single cache.")
    if missing := [path for path in paths if not os.path.lexists(path)]:
        raise MRSynthError(f"{missing[0]} does not exist.")
    return paths


def _check_numbers(seed: int | None, folds: int | None) -> None:
    for name, value in (("seed", seed), ("folds", folds)):
        if type(value) not in (int, type(None)):
            raise WrongType(name, value, "a whole number")
    if not 0 <= (seed or 0) < 2**63:
        raise MRSynthError("The seed must be 0 or more.")
    if folds is not None and folds < 2:
        raise MRSynthError("Cross-validation needs 2 or more folds.")


def _find_parent(given: str | Path, output: Path) -> tuple[ModelInfo, str]:
    """The model, and a name or path for it that holds in any working folder."""
    # With `-o ct-t2 --from ct-t2`, the name must not come to mean the run itself once that has saved a model.
    listed = listed_model(given) if isinstance(given, str) and Path(given).absolute() == output.absolute() else None
    parent = listed or find_model(given)
    is_name = isinstance(given, str) and given == Path(given).name
    if is_name and parent.path.parent in (BUNDLED_FOLDER, user_folder()):
        return parent, str(given)
    return parent, str(parent.path.absolute())


def _contrasts_of(parent: ModelInfo | None, given_as: str | None) -> tuple[str, str]:
    """A name such as ct-t2 stands for one target of its file, and a path for all."""
    if parent is None:
        return "ct", "t2"
    targets = [parent.target] if given_as == parent.name else parent.description.target_contrasts
    return "+".join(parent.description.source_contrasts), "+".join(targets)


def _describe(recipe: Recipe, source: str, target: str, parent: ModelInfo | None) -> Description:
    sources, targets = parse_contrasts(source), parse_contrasts(target)
    if both := [name for name in sources if name in targets]:
        raise MRSynthError(f"The source and the target are both {both[0]}. Give two different contrasts.")
    if max(len(sources), len(targets)) > MAX_CONTRASTS:
        raise MRSynthError(f"A model has at most {MAX_CONTRASTS} sources, and as many targets.")
    if recipe.simulates_ct and not (len(sources) == 1 and sources[0].is_ct and set(targets) <= {"t2", "t1", "flair"}):
        raise MRSynthError(
            "A recipe that simulates CT trains from ct to t2, t1 or flair. Use the unet recipe for other contrasts."
        )
    by_recipe = recipe.describe(source, target)
    if parent is None:
        return by_recipe
    # A fine-tuned model keeps the network, slices and scales. It may have fewer targets, or new ones of one modality.
    model = parent.description
    if is_own(model.architecture.name) and model.architecture != recipe.architecture:
        table = {"name": model.architecture.name, "outputs": model.architecture.outputs, **model.architecture.options}
        raise MRSynthError(
            f"{parent.name} has its author's own network, whose code only your recipe can ask to import. "
            f"If you trust the model, give the recipe this [network]: {json.dumps(table)}."
        )
    kept = [*model.sources, *(model.targets[parent_target(parent, one)] for one in targets)]
    same_modalities = [one.modality for one in sources + targets] == [one.contrast.modality for one in kept]
    if len(sources) != len(model.sources) or not same_modalities:
        raise MRSynthError(f"{parent.name} is a {parent.direction} model, so it cannot learn {source} to {target}.")
    scaled = tuple(ScaledContrast(new, old.scale) for new, old in zip(sources + targets, kept, strict=True))
    cupping = model.preprocessing.cupping or by_recipe.preprocessing.cupping
    preprocessing = replace(model.preprocessing, cupping=cupping, calibration=CALIBRATION)
    return Description(scaled[: len(sources)], scaled[len(sources) :], model.architecture, preprocessing)
