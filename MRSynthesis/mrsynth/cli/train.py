"""Train a model, or resume its run."""

import os
from argparse import ArgumentParser, Namespace

import mrsynth
from mrsynth.cli.prepare import add_dataset_arguments, dataset_settings
from mrsynth.cli.terminal import add_device, call


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_arguments(parser, "RUN")
    add = parser.add_argument
    add("--iterations", type=int, metavar="N", help="default: the recipe's")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--folds", type=int, metavar="K", help="cross-validate: train K models, each without a Kth of the patients")
    add("--tensorboard", action="store_true", help="also write the curves and samples for TensorBoard")
    add_device(parser)
    add("--float32", dest="mixed_precision", action="store_false", help="do not compute in bfloat16")
    add("--no-graph", dest="graph", action="store_false", help="do not replay steps as a CUDA graph")
    add("--compile", action="store_true", help="use torch.compile where it works; the start takes minutes")


def run(options: Namespace) -> None:
    model = call(mrsynth.train, options, **dataset_settings(options))
    if os.environ.get("RANK", "0") == "0":  # under torchrun, once
        print(model)
