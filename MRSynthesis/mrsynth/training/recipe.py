"""A recipe: a method and its settings, as a TOML file. Needs only the standard library."""

import inspect
import json
import math
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args

from mrsynth.core.contrasts import Contrast, parse_contrasts
from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.scales import CT_SOURCE_SCALES, CT_TARGET_SCALES, MR_SCALES, IntensityScale
from mrsynth.models.catalogue import RUN_RECORD
from mrsynth.models.description import (
    CALIBRATION,
    EXPECTED_ERROR,
    IMAGE,
    Architecture,
    Description,
    Preprocessing,
    ScaledContrast,
)
from mrsynth.outputs import as_path
from mrsynth.training.record import Record, first_record

FORMAT_VERSION = 1
RECIPES = Path(__file__).parent / "recipes"
DEFAULT_RECIPE = "unet"
Registration = Literal["rigid", "affine-brain", "none"]
Balance = Literal["slices", "patients", "sites"]
KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes", dict: "a [table]"}


@dataclass(frozen=True)
class Recipe:
    """How to train. docs/training.md explains each setting."""

    objective: str = ""
    iterations: int = 0
    epochs: int = 0  # counts only if `iterations` is 0
    batch: int = 1  # for each process
    balance: Balance = "slices"  # what is drawn equally often
    registration: Registration = "rigid"
    validation_share: float = 0.1  # of the paired patients
    test_share: float = 0.1
    validation_slices: int = 24
    fine_tune_rate: float = 0.2  # the factor on the learning rates when starting from a model
    network: dict[str, Any] = field(default_factory=dict)  # name, outputs, and the constructor's options
    slices: dict[str, Any] = field(default_factory=dict)  # Preprocessing's fields, and the scales
    options: dict[str, Any] = field(default_factory=dict)  # the objective's

    def __post_init__(self) -> None:
        if max(self.iterations, self.epochs) < 1 or min(self.batch, self.validation_slices) < 1:
            raise ValueError("iterations, batch and validation_slices must be at least 1")
        require_one_of("balance", self.balance, get_args(Balance))
        require_one_of("registration", self.registration, get_args(Registration))
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share must leave some patients to train on")
        if self.architecture.outputs not in ((IMAGE,), (IMAGE, EXPECTED_ERROR)):
            raise ValueError(f"network.outputs is ['{IMAGE}'] or ['{IMAGE}', '{EXPECTED_ERROR}']")
        self.describe("ct", "t2")
        json.dumps([self.network, self.options])  # a record cannot hold TOML's dates

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Recipe":
        """The recipe among the `settings` of a run's record."""
        return cls(**{one.name: settings[one.name] for one in fields(cls) if one.name in settings})

    @property
    def architecture(self) -> Architecture:
        options = dict(self.network)
        return Architecture(
            str(options.pop("name", "")), outputs=tuple(options.pop("outputs", [IMAGE])), options=options
        )

    @property
    def own_code(self) -> dict[str, str]:
        """The user's own classes that it names, by setting."""
        names = {"objective": self.objective, "network.name": self.architecture.name}
        return {setting: name for setting, name in names.items() if is_own(name)}

    @property
    def simulates_ct(self) -> bool:
        return bool(self.options.get("simulated"))

    @property
    def first_model(self) -> str:
        """The model whose images an anatomy network takes; empty for any other network."""
        return str(self.options.get("first_model", ""))

    @property
    def uses_unpaired(self) -> bool:
        return bool(self.options.get("unpaired"))

    @property
    def uses_label_maps(self) -> bool:
        return self.simulates_ct and bool(self.options.get("label_share"))

    def describe(self, sources: str, targets: str) -> Description:
        """The model that this recipe trains from `sources` to `targets`, each one name or several joined by +."""
        slices = _Slices(**checked(self.slices, _Slices, "slices."))
        made = tuple(ScaledContrast(one, slices.target_scale(one)) for one in parse_contrasts(targets))
        makes_hu = any(one.in_hounsfield_units for one in made)
        taken = tuple(ScaledContrast(one, slices.source_scale(one, makes_hu)) for one in parse_contrasts(sources))
        cupping = slices.cupping and any(one.scale is IntensityScale.CT_FULL for one in taken)
        return Description(taken, made, self.architecture, replace(slices.geometry, cupping=cupping))


@dataclass(frozen=True)
class _Slices(Preprocessing):
    """A recipe's [slices] table."""

    ct_scale: str = "ct-window"  # of a source
    ct_target_scale: str = "ct-window"
    mr_scale: str = "mr-median"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.calibration != CALIBRATION:
            raise ValueError("slices.calibration follows from the release, and cannot be set")
        allowed = {"ct_scale": CT_SOURCE_SCALES, "ct_target_scale": CT_TARGET_SCALES, "mr_scale": MR_SCALES}
        for name, scales in allowed.items():
            require_one_of(f"slices.{name}", getattr(self, name), scales)

    @property
    def geometry(self) -> Preprocessing:
        return Preprocessing(**{name: getattr(self, name) for name in asdict(Preprocessing())})

    def source_scale(self, source: Contrast, makes_hu: bool) -> IntensityScale:
        """The brain window cannot give Hounsfield units, and a cone-beam CT's brain may lie outside it."""
        if not source.is_ct:
            return IntensityScale(self.mr_scale)
        if makes_hu:
            return IntensityScale.CT_HU
        return IntensityScale.CT_FULL if source.is_cone_beam else IntensityScale(self.ct_scale)

    def target_scale(self, target: Contrast) -> IntensityScale:
        return IntensityScale(self.ct_target_scale if target.is_ct else self.mr_scale)


def is_own(name: str) -> bool:
    """Whether a network or an objective is the user's own, "package.module:Class". To build it runs that code."""
    return ":" in name


def require_one_of(setting: str, value: object, allowed: Collection[str]) -> None:
    """Raise a ValueError that lists what is `allowed` for the `setting`, unless `value` is."""
    if value not in allowed:
        raise ValueError(f"{setting} is one of {', '.join(allowed)}, not {value!r}")


def recipe_names() -> list[str]:
    """Of the bundled recipes."""
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def load_recipe(recipe: str | Path = DEFAULT_RECIPE, changes: Mapping[str, Any] | None = None) -> Recipe:
    """Read and check a recipe.

    Args:
        recipe: A bundled recipe's name, a TOML file, or the folder of a run, which stands for the recipe that it used.
        changes: Settings by dotted name, as {"options.learning_rate": 1e-3}.
    """
    changes = changes or {}
    try:
        base, own = _read(recipe)
        settings = _merged(_bundled(base), own) if base else own
        # Another network starts with an empty table, so its name comes before its options.
        for name, value in sorted(changes.items(), key=lambda change: change[0] != "network.name"):
            table, _, key = name.rpartition(".")
            settings = _merged(settings, {table: {key: value}} if table else {key: value})
        loaded = Recipe(**checked(settings, Recipe))
    except (ValueError, TypeError) as error:
        raise MRSynthError(f"The recipe {recipe} cannot be used: {error}.") from error
    unasked = {setting: name for setting, name in loaded.own_code.items() if setting not in dotted(changes)}
    if unasked and recorded_run(recipe):
        raise MRSynthError(
            f"The run {recipe} used the code {' and '.join(unasked.values())}, which only you can ask to import.",
            hint=Hint("changes", "import it, if you trust that run", unasked),
        )
    return replace(loaded, slices=checked(loaded.slices, _Slices))


def chosen_settings(recipe: str | Path, changes: Mapping[str, Any]) -> tuple[str, list[str]]:
    """What the user chose with these arguments of `load_recipe`: a bundled recipe, and settings by dotted name."""
    base, own = _read(recipe)
    return base, list(dotted(own) | dotted(changes))


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with the entries of their tables named as in "options.crop"."""
    result: dict[str, Any] = {}
    for name, value in settings.items():
        result |= {f"{name}.{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
    return result


def recorded_run(recipe: str | Path) -> Record | None:
    """The record of the run that `recipe` is the folder or the record of; None if it is no run."""
    path = as_path(recipe, "recipe")
    return None if recipe in recipe_names() else first_record(path.parent if path.name == RUN_RECORD else path)


def checked(values: Mapping[str, Any], taker: Callable[..., object], prefix: str = "") -> dict[str, Any]:
    """`values` as keywords for `taker`. Raises ValueError unless each has the kind of its parameter's default."""
    parameters = inspect.signature(taker).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    result = {}
    for name, value in values.items():
        if name not in defaults:
            raise ValueError(f"there is no setting '{prefix}{name}'; there are {', '.join(defaults)}")
        default = defaults[name]
        kind = type(default) if type(default) in KINDS else list if isinstance(default, tuple) else dict
        if kind in (int, float) and type(value) in (int, float):
            if not 0 <= value < math.inf:
                raise ValueError(f"{prefix}{name} must be 0 or more, not {value}")
            value = kind(value) if kind(value) == value else value
        if type(value) is not kind:
            raise ValueError(f"{prefix}{name} must be {KINDS.get(kind, 'a [list]')}, not {value!r}")
        result[name] = value
    return result


def _read(recipe: str | Path) -> tuple[str, dict[str, Any]]:
    """The bundled recipe that `recipe` is or builds on, if any, and its own settings."""
    if record := recorded_run(recipe):
        return "", asdict(Recipe.from_settings(record.settings))
    if recipe in recipe_names():
        return str(recipe), {}
    if not Path(recipe).is_file():
        names = ", ".join(recipe_names())
        raise MRSynthError(f"There is no recipe '{recipe}'. Give a TOML file, a run's folder, or one of: {names}.")
    return _read_file(Path(recipe))


def _read_file(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError("TOML must be saved as UTF-8") from error
    if settings.pop("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"its format is not {FORMAT_VERSION}, so it may be newer. Update MRSynthesis")
    if "base" in settings:
        require_one_of("base", settings["base"], recipe_names())
    return settings.pop("base", ""), settings


def _bundled(name: str) -> dict[str, Any]:
    base, own = _read_file(RECIPES / f"{name}.toml")
    return _merged(_bundled(base), own) if base else own


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    if {"epochs", "iterations"} & set(changes):
        merged |= {"epochs": changes.get("epochs", 0), "iterations": changes.get("iterations", 0)}
    for name, table in changes.items():
        # Another network takes other options.
        if isinstance(table, dict) and isinstance(old := base.get(name), dict):
            merged[name] = old | table if table.get("name", old.get("name")) == old.get("name") else table
    return merged
