"""Synthesize a T2 from a real head CT slice, and draw both."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="mrsynth-demo", metavar="FOLDER", help="default: %(default)s")


def run(options: Namespace) -> None:
    from mrsynth.synthesis.demo import demo

    print(*demo(options.output), sep="\n")
