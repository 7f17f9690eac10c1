"""A recipe: a method and its settings, as a TOML file."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrsynth.models.description import Architecture, Preprocessing

RECIPES = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class Recipe:
    objective: str
    iterations: int
    batch: int
    architecture: Architecture
    slices: dict[str, Any]  # Preprocessing's fields, with ct_scale and mr_scale in place of its two scales
    options: dict[str, Any]  # the objective's

    def preprocessing(self, source: str, target: str) -> Preprocessing:
        fields = dict(self.slices)
        ct_scale, mr_scale = fields.pop("ct_scale"), fields.pop("mr_scale")
        return Preprocessing(
            ct_scale if source == "ct" else mr_scale, "ct-window" if target == "ct" else mr_scale, **fields
        )


def load_recipe(recipe: str | Path) -> Recipe:
    path = RECIPES / f"{recipe}.toml"
    fields = tomllib.loads((path if path.is_file() else Path(recipe)).read_text("utf-8-sig"))
    network = fields.pop("network")
    return Recipe(
        architecture=Architecture(network.pop("name"), outputs=tuple(network.pop("outputs")), options=network), **fields
    )
