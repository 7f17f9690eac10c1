"""The demo: one real head CT slice, and every contrast that the default model's network makes from it."""

from importlib.util import find_spec
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model
from mrsynth.outputs import Outputs, as_path
from mrsynth.reporting.pictures import synthesis_picture
from mrsynth.synthesis.synthesize import synthesize
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import read_volume

SLICE = "693_UNCR.dcm"  # from CQ500 (Chilamkurthy et al. 2018); it shows a subdural collection


def demo(output: str | Path = "mrsynth-demo", *, overwrite: bool = False) -> tuple[Path, Path]:
    """Write a synthetic volume of each contrast, and a picture of them beside the CT.

    Args:
        output: The folder to write into.
        overwrite: Replace files of the same names. Without it, what an earlier demo has finished is kept.

    Returns:
        The paths of the default model's volume and of the picture.
    """
    package = find_spec("data_store")  # pydicom-data's import name
    if package is None or package.origin is None:
        raise MRSynthError("The demo's CT comes from the pydicom-data package. Run: pip install pydicom-data")
    folder, model = as_path(output, "output"), find_model()
    volumes = {target: folder / f"synthetic-{target}.nrrd" for target in model.description.target_contrasts}
    picture = folder / "before-and-after.png"
    outputs = Outputs([(picture, "picture")], overwrite=overwrite, repeatable=True)
    ct, synthesizer = read_volume(Path(package.origin).parent / "data" / SLICE), Synthesizer(model)
    for target, path in volumes.items():
        synthesize(ct, path, model=synthesizer, target=target, overwrite=overwrite)
    with outputs.writing() as draft:
        synthesis_picture(ct, list(map(read_volume, volumes.values()))).save(draft(picture))
    return volumes[model.target], picture
