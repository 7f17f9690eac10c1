"""List the models, or show or reword one model's card."""

from argparse import ArgumentParser, Namespace

from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model, list_models, user_folder
from mrsynth.models.editing import edit_card


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="NAME|FILE", help="show this model's card")
    parser.add_argument("--summary", metavar="TEXT", help="set the line that lists show for this model of yours")
    parser.add_argument("--terms", metavar="TEXT", help="set the terms on which it may be used and shared")


def run(options: Namespace) -> None:
    if options.summary is not None or options.terms is not None:
        if not options.model:
            raise MRSynthError("Name the model whose card is to change, as in: mrsynth models runs/mine --terms ...")
        edit_card(options.model, summary=options.summary, terms=options.terms)
    if options.model:
        model = find_model(options.model)
        print(f"{model.name} ({model.identity}): {model.direction}")
        for heading, text in model.description.card.sections():
            print(f"\n{heading}\n{text}")
        return
    for model in list_models():
        print(f"{model.name:<16} {model.direction:<14} {model.description.card.summary}")
    print(f"\nYour own models go in {user_folder()}")
