"""Fine-tune the CT model on every patient in Slicer's DICOM database.

Slicer --no-main-window --python-script train_in_slicer.py RUN [other options of `mrsynth train`]
"""

import sys
from pathlib import Path

import slicer

from MRSynthesisTrainer import MRSynthesisTrainerLogic

status = 1
try:
    folder, trainer = Path(sys.argv[1]), MRSynthesisTrainerLogic()
    trainer.install_packages(ask=False)
    manifest = folder / "database.csv"
    if not manifest.exists():  # a second start resumes with the same table
        trainer.dataset_from_database(manifest, "ct", "t2").wait()
    run = trainer.train(manifest, folder, start_from="ct-t2", more=sys.argv[2:])
    print(f"The model {run.wait().name} is now in the panel's list.")
    status = 0
except Exception as error:
    print(error, file=sys.stderr)
finally:
    slicer.util.exit(status)
