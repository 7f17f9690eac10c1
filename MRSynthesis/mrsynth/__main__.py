from mrsynth.cli import main

raise SystemExit(main())
