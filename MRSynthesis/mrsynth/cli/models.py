"""List the models, show or reword one model's card, or make a copy to share."""

from argparse import ArgumentParser, Namespace

from mrsynth.cli.terminal import add_overwrite
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model, list_models, user_folder
from mrsynth.models.editing import edit_card, share_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="NAME|FILE", help="show this model's card")
    parser.add_argument("--summary", metavar="TEXT", help="set the line that lists show for this model of yours")
    parser.add_argument("--terms", metavar="TEXT", help="set the terms on which it may be used and shared")
    parser.add_argument("--share", metavar="FILE", help="write a copy from which nobody can tell whose scans were used")
    add_overwrite(parser)


def run(options: Namespace) -> None:
    rewords = options.summary is not None or options.terms is not None
    if not options.model and (rewords or options.share is not None):
        raise MRSynthError("Name the model, as in: mrsynth models runs/mine --terms ...")
    if options.model:
        model = find_model(options.model)
        if options.share is not None:
            model = share_model(model, options.share, overwrite=options.overwrite)
        if rewords:
            model = edit_card(model, summary=options.summary, terms=options.terms)
        print(f"{model.name} ({model.identity}): {model.direction}")
        for heading, text in model.description.card.sections():
            print(f"\n{heading}\n{text}")
        return
    for model in list_models():
        print(f"{model.name:<16} {model.direction:<14} {model.description.card.summary}")
    print(f"\nYour own models go in {user_folder()}")
