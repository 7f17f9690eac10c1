"""What a scan's DICOM header says that it is. This is believed before the voxels are guessed at."""

import re

import SimpleITK as sitk

from mrsynth.core.contrasts import CT, MR, Modality
from mrsynth.volumes.contrast_names import HEAD_WORDS, plain_words

MODALITY_KEY, BODY_PART_KEY = "0008|0060", "0018|0015"  # as ITK names them in an image's metadata
# A scan of the neck, the face or the whole body may show the brain too, so those are left to the voxels.
FAR_FROM_HEAD = re.compile(
    "abdom|pelvi|chest|thorax|lung|heart|breast|liver|kidney|pancreas|prostate|[lts]spine"
    "|shoulder|arm$|elbow|wrist|hand|hip|thigh|femur|knee|leg|ankle|foot|extremity"
)


def declared_modality(image: sitk.Image) -> Modality | None:
    return {CT.name: CT, MR.name: MR}.get(_entry(image, MODALITY_KEY))


def declares_head(image: sitk.Image) -> bool | None:
    """Whether the body part is the head; None if the header leaves that open."""
    part = plain_words(_entry(image, BODY_PART_KEY))
    if re.search(HEAD_WORDS, part):
        return True
    return False if FAR_FROM_HEAD.search(part) and "neck" not in part else None


def _entry(image: sitk.Image, key: str) -> str:
    return image.GetMetaData(key).strip().upper() if image.HasMetaDataKey(key) else ""
