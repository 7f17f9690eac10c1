"""Pair, register and slice datasets into a cache to train from."""

import tomllib
from argparse import ArgumentParser, Namespace
from typing import Any

import mrsynth
from mrsynth.cli.compare import add_reading_arguments
from mrsynth.cli.terminal import add_allow, add_overwrite, call, named
from mrsynth.training.recipe import DEFAULT_RECIPE, recipe_names


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_arguments(parser, "CACHE")
    parser.add_argument("--dry-run", action="store_true", help="only show the pairing table and save it as CSV")


def add_dataset_arguments(parser: ArgumentParser, output: str) -> None:
    add = parser.add_argument
    add("datasets", nargs="+", metavar="DATASET", help="subject folders, DICOM, BIDS, SynthRAD, a CSV or a cache")
    add("-o", "--output", required=True, metavar=output, help="a folder; the same command again resumes there")
    add("--source", help="a contrast, or several as t1+t2 (default: that of the cache or of --from, or ct)")
    add("--target", help="likewise (default: t2)")
    words = f"TOML, a run, or one of {', '.join(recipe_names())}"
    add("--recipe", default=DEFAULT_RECIPE, metavar="NAME|FILE|RUN", help=words)
    words = "change the recipe, as batch=4"
    add("--set", dest="changes", action="append", default=[], type=_setting, metavar="NAME=VALUE", help=words)
    add("--from", dest="start_from", metavar="MODEL", help="fine-tune this model; its network and slices are kept")
    add_reading_arguments(parser)
    add_allow(parser)
    add_overwrite(parser)


def dataset_settings(options: Namespace) -> dict[str, Any]:
    return {"changes": dict(options.changes), "patterns": dict(options.patterns)}


def run(options: Namespace) -> None:
    pairing = call(mrsynth.prepare, options, **dataset_settings(options))
    print(pairing.table() if options.dry_run else pairing.summary())


def _setting(text: str) -> tuple[str, Any]:
    name, value = named(text)
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # the shell has taken the quotes
        return name, value
