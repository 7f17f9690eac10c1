"""The demo: one real head CT slice to a synthetic T2."""

from importlib.util import find_spec
from pathlib import Path

from mrsynth.atomic import atomic_path
from mrsynth.errors import MRSynthError
from mrsynth.models.description import MR_UNIT
from mrsynth.pictures import grey, side_by_side, upright
from mrsynth.preprocessing.intensity import CT_WINDOW_HU
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import read_volume, write_volume

SLICE = "693_UNCR.dcm"  # from CQ500 (Chilamkurthy et al. 2018); it shows a subdural collection


def demo(output: str | Path = "mrsynth-demo") -> tuple[Path, Path]:
    """Write the synthetic volume and a before-and-after picture into the folder `output`, and return their paths."""
    package = find_spec("data_store")  # pydicom-data's import name
    if package is None or package.origin is None:
        raise MRSynthError("The demo's CT comes from the pydicom-data package. Run: pip install pydicom-data")
    ct = read_volume(Path(package.origin).parent / "data" / SLICE)
    synthetic = Synthesizer()(ct).image
    volume, picture = Path(output, "synthetic-t2.nrrd"), Path(output, "before-and-after.png")
    write_volume(synthetic, volume)
    panels = [
        ("CT", grey(upright(ct)[0], 0, CT_WINDOW_HU)),
        ("SYNTHETIC T2 (research use only)", grey(upright(synthetic)[0], 0, 2.8 * MR_UNIT)),
    ]
    with atomic_path(picture) as draft:
        side_by_side(panels).save(draft)
    return volume, picture
