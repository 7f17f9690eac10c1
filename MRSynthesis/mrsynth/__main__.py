from mrsynth.cli import start

raise SystemExit(start())
