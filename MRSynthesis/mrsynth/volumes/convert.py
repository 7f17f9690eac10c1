"""Write a volume just as the other commands read it."""

from pathlib import Path

from mrsynth.volumes.files import check_format, read_volume, refuse_overwriting, write_volume


def convert(source: str | Path, output: str | Path, *, series: str | None = None) -> Path:
    """Write a volume file or a DICOM series as NIfTI, NRRD or MetaImage, without patient details.

    A tilted or unevenly spaced series becomes a regular grid. `series` picks one by number or UID.
    """
    source, output = Path(source), Path(output)
    check_format(output)
    refuse_overwriting([output], [source])
    write_volume(read_volume(source, series), output)
    return output
