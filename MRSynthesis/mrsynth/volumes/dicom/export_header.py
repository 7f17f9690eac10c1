"""The header that all slices of a synthetic series share. It is built up from a list, never cloned from the source."""

import re
import zlib
from collections.abc import Mapping
from datetime import datetime

from pydicom import config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from mrsynth import __version__
from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import CAUTION
from mrsynth.volumes.dicom.headers import read_header
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.series import PRIVATE_CREATOR, PRIVATE_GROUP, PRIVATE_MARK, Series
from mrsynth.volumes.provenance import Provenance

MAKER = "MRSynthesis"
# Nothing else of the source's header is copied. The first group must be present even if empty.
ALWAYS_COPIED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition", "PositionReferenceIndicator"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
COPIED_IF_KNOWN = (
    *("SpecificCharacterSet", "IssuerOfPatientID"),
    *("StudyDescription", "StudyInstanceUID", "FrameOfReferenceUID"),
)
# What each modality's image module requires. No scanner ran, so its settings are empty; "RM" is research mode.
NO_ACQUISITION = {
    "MR": {"ScanningSequence": "RM", "SequenceVariant": "NONE"}
    | dict.fromkeys(("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength")),
    "CT": dict.fromkeys(("KVP", "AcquisitionNumber")),
}
THIRD_IMAGE_TYPE = {"MR": "OTHER", "CT": "AXIAL"}  # for CT, "AXIAL" means any cross-section

# Both are added to the source's series number, so that every result of one source has a number of its own.
KIND_OFFSETS = {"image": 1000, "expected error": 2000, "difference": 3000}
TARGET_OFFSETS = {"t2": 0, "t1": 10_000, "flair": 20_000, "ct": 30_000}


def series_header(
    provenance: Provenance, source: Series | None, moved: bool, changes: Mapping[str, str] | None = None
) -> Dataset:
    """A new series in the patient and study of `source`; with a new frame of reference if the image has `moved`."""
    modality = Contrast(provenance.contrast).modality
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID = modality.storage_class
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = generate_uid(prefix=None), generate_uid(prefix=None)
    for keyword, value in (dict.fromkeys(ALWAYS_COPIED) | NO_ACQUISITION[modality.name]).items():
        setattr(dataset, keyword, value)
    dataset.update(_copied(source))
    if moved or "FrameOfReferenceUID" not in dataset:
        dataset.FrameOfReferenceUID = generate_uid(prefix=None)
    dataset.SeriesNumber = _series_number(provenance, source)
    dataset.Modality, dataset.BodyPartExamined = modality.name, "BRAIN"
    now = datetime.now()
    dataset.SeriesDate = dataset.ContentDate = f"{now:%Y%m%d}"
    dataset.SeriesTime = dataset.ContentTime = f"{now:%H%M%S}"
    if source is None:
        dataset.StudyDate, dataset.StudyTime = dataset.SeriesDate, dataset.SeriesTime
    if changes:
        _change(dataset, changes)
    _mark(dataset, provenance)
    return dataset


@quiet_pydicom()
def inherited_values(source: Series) -> list[object]:
    """Everything that an export takes from its source but the voxels. If any of it changes, the export is stale."""
    copied = [(element.keyword, str(element.value)) for element in _copied(source)]
    return [copied, source.number, [(frame.sop_class, frame.sop_uid) for frame in source.frames]]


def coded_concept(value: str, meaning: str) -> Dataset:
    """A code of the DICOM standard's own scheme."""
    code = Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, "DCM", meaning
    return code


def _copied(source: Series | None) -> Dataset:
    header = (read_header(source.files[0]) if source else None) or Dataset()
    copied = Dataset()
    for keyword in filter(header.get, ALWAYS_COPIED + COPIED_IF_KNOWN):
        copied.add(header[keyword])
    return copied


def _change(dataset: Dataset, changes: Mapping[str, str]) -> None:
    for element in dataset:  # a copied name keeps its bytes in the source's character set unless it is made anew
        if element.VR == "PN" and element.value:
            element.value = str(element.value)
    dataset.SpecificCharacterSet = "ISO_IR 192"  # UTF-8
    for keyword, value in changes.items():
        if keyword not in ALWAYS_COPIED + COPIED_IF_KNOWN or keyword == "SpecificCharacterSet":
            raise MRSynthError(f"{keyword} cannot be changed. Only attributes of the patient and the study can.")
        try:
            element = DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.RAISE)
            if element.VM > 1 or not value.isprintable() or (keyword == "PatientSex" and value not in ("", *"MFO")):
                raise ValueError
        except (ValueError, TypeError) as error:
            raise MRSynthError(
                f"DICOM does not allow this value for {keyword}. A date is YYYYMMDD, a time HHMMSS, and sex M, F or O."
            ) from error
        dataset.add(element)


def _series_number(provenance: Provenance, source: Series | None) -> int:
    number = int(source.number) if source and source.number.isdecimal() else 0
    by_name = 10_000 * (4 + zlib.crc32(provenance.contrast.encode()) % 9996)  # for a contrast of the user's own
    return (number + KIND_OFFSETS.get(provenance.kind, 4000) + TARGET_OFFSETS.get(provenance.contrast, by_name)) % 2**31


def _mark(dataset: Dataset, provenance: Provenance) -> None:
    kind = "" if provenance.kind == "image" else f" {provenance.kind}"
    made_by = f"model {provenance.model} ({provenance.identity})"
    dataset.ImageType = ["DERIVED", "SECONDARY", THIRD_IMAGE_TYPE[dataset.Modality], "SYNTHETIC"]
    dataset.SyntheticData = "YES"
    dataset.SeriesDescription = _plain(f"SYNTHETIC {provenance.label}{kind} ({provenance.model})", 64)
    dataset.ImageComments = f"SYNTHETIC: not acquired. {CAUTION}"
    derivation = f"Synthesized by {MAKER} with {made_by}. Not acquired; research use only."
    dataset.DerivationDescription = _plain(" ".join([derivation, *provenance.warnings]), 1024)
    equipment = Dataset()
    for maker in (dataset, equipment):
        maker.Manufacturer, maker.SoftwareVersions = MAKER, __version__
        maker.ManufacturerModelName = _plain(provenance.model, 64)
    equipment.ContributionDateTime = dataset.ContentDate + dataset.ContentTime
    equipment.ContributionDescription = _plain(made_by, 1024)
    equipment.PurposeOfReferenceCodeSequence = [coded_concept("109100", "Synthesizing Equipment")]
    dataset.ContributingEquipmentSequence = [equipment]
    dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True).add_new(PRIVATE_MARK, "UT", provenance.to_json())


def _plain(words: str, length: int) -> str:
    """Text that every character set holds, and that cannot split a value in two."""
    return re.sub(r"[^ -\[\]-}]", "?", words)[:length]
