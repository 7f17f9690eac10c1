"""The subjects' own masks, as regions that are alike in every patient and that name none."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count

import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError, describe
from mrsynth.core.notices import Notice
from mrsynth.datasets.names import spaced
from mrsynth.datasets.scans import Case
from mrsynth.evaluation.case.reference import labels_of
from mrsynth.volumes.files import as_mask
from mrsynth.volumes.formats import is_volume_file

# Words of a mask's name that are nobody's name.
PLAIN_WORDS = re.compile(
    r"(mask|seg|dseg|segmentation|label|roi|lesion|tumou?r|o?edema|infarct|stroke|ha?emorrhage|ha?ematoma|bleed|wmh"
    r"|ventricle|csf|wm|gm|bone|skull|body|gtv|ctv|ptv|left|right|ct|mr|t1|t2|flair)s?"
)
LEAST_SHARING = 3  # patients, before another word is taken to describe the mask; two may be namesakes

log = logging.getLogger(__name__)


class CohortMasks:
    """A file's name may hold the patient's. So a region keeps only plain words, and those that most patients share.

    The rest of a name is dropped if it is one patient's own, and becomes a number if some share it.

    Args:
        patients: The cases of each.
        names: Patients may be named, so no number is needed.
    """

    def __init__(self, patients: Sequence[Sequence[Case]], names: bool) -> None:
        words = [{word for case in cases for name in case.masks for word in _words(name)} for cases in patients]
        self._patients_with = Counter(chain(*words))
        self._enough = 2 if names else max(LEAST_SHARING, sum(map(bool, words)) // 2 + 1)
        self._numbers: dict[str, int] = {}

    def read(self, case: Case) -> tuple[dict[str, sitk.Image], list[Notice]]:
        """The masks of a `case` by region, and a warning for each that is unusable. That need not cost the case."""
        masks: dict[str, sitk.Image] = {}
        warnings = []
        for name, scan in sorted(case.masks.items()):
            plain = self._region(name)
            region = next(one for one in chain([plain], (f"{plain} ({n})" for n in count(2))) if one not in masks)
            if region != name.casefold():
                log.info("%s: the mask %s is the region '%s'.", case.name, name, region)
            try:
                mask = as_mask(scan.path) if is_volume_file(scan.path) else scan.read()
                labels_of(name, mask)
                masks[region] = mask
            except (MRSynthError, OSError) as error:
                log.warning("%s: %s", case.name, describe(error))
                warnings.append(Notice("unusable-mask", f"The mask '{region}' could not be used."))
        return masks, warnings

    def _region(self, name: str) -> str:
        kept = []
        for word in _words(name):
            if PLAIN_WORDS.fullmatch(word) or self._patients_with[word] >= self._enough:
                kept.append(word)
            elif self._patients_with[word] > 1:
                kept.append(str(self._numbers.setdefault(word, len(self._numbers) + 1)))
        return "_".join(kept) or "mask"


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", spaced(name).casefold())
