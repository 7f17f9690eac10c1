"""What a scan's DICOM header says that it is. This is believed before the voxels are guessed at."""

import SimpleITK as sitk

from mrsynth.core.contrasts import CT, MR, Modality

MODALITY_KEY, BODY_PART_KEY = "0008|0060", "0018|0015"  # as ITK names them in an image's metadata


def declared_modality(image: sitk.Image) -> Modality | None:
    return {CT.name: CT, MR.name: MR}.get(_entry(image, MODALITY_KEY))


def declared_body_part(image: sitk.Image) -> str:
    """Empty if there is none."""
    return _entry(image, BODY_PART_KEY)


def _entry(image: sitk.Image, key: str) -> str:
    return image.GetMetaData(key).strip().upper() if image.HasMetaDataKey(key) else ""
