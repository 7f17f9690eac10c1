"""A cohort of single slices, which need no registration, for the docs' examples."""

from pathlib import Path

from mrsynth.volumes.files import write_volume
from Testing.support.models import phantom_image


def write_slices(folder, targets, count):
    """Each subject gets a CT and the `targets`. In `other-tool`, its image is the last of them, made coarse."""
    for seed in range(count):
        for contrast in ("ct", *targets):
            image = phantom_image(contrast, (1, 128, 112), seed=seed)
            write_volume(image, Path(folder, f"s0{seed}", f"{contrast}.nii.gz"))
        write_volume(image[::2, ::2], Path("other-tool", f"s0{seed}.nii.gz"))
