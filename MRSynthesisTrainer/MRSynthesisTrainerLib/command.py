"""What Slicer starts: `command.py FOLDER ARGUMENTS...` is the `mrsynth` command of the engine in FOLDER."""

import sys

if __name__ == "__main__":
    sys.path[0] = sys.argv[1]
    from mrsynth.cli import main

    sys.exit(main(sys.argv[2:]))
