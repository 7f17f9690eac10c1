"""Write a volume just as the other commands read it."""

from pathlib import Path

from mrsynth.outputs import Outputs, as_path
from mrsynth.volumes.files import check_format, read_volume, write_volume
from mrsynth.volumes.payload import files_of


def convert(source: str | Path, output: str | Path, *, series: str | None = None, overwrite: bool = False) -> Path:
    """Write a scan as NIfTI, NRRD or MetaImage, without patient details, and return the new file's path.

    Args:
        source: A volume file, or DICOM. A tilted or unevenly spaced series becomes a regular grid.
        output: A file name that ends in .nii.gz, .nii, .nrrd or .mha.
        series: The number or UID of the series to take, where there are several.
        overwrite: Replace `output` if it exists and differs.
    """
    source, output = as_path(source, "source"), as_path(output, "output")
    check_format(output)
    outputs = Outputs([(output, "output")], inputs=files_of(source), overwrite=overwrite, repeatable=True)
    image = read_volume(source, series)
    check_format(output, image)
    with outputs.writing() as draft:
        write_volume(image, draft(output))
    return output
