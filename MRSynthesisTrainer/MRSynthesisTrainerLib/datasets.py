"""Manifests from Slicer's DICOM database and from the subject hierarchy."""

import datetime
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import Person
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.dicom import scan_of_files
from mrsynth.datasets.manifest import write_manifest
from mrsynth.datasets.pairing import MAX_DAYS, Pairing, pair
from mrsynth.datasets.scans import Scan
from mrsynth.outputs import Folder, Outputs
from mrsynth.outputs.scratch import output_folder_mode, scratch_folder
from mrsynth.training.data.cache import MANIFEST
from MRSynthesisLib.scene import origins, tables, tags, transfer
from MRSynthesisLib.steps import Request, Steps

SCENE_DATASET = Folder("dataset from a scene", ("volume-[0-9][0-9][0-9][0-9]*.nrrd", MANIFEST))


class _Subjects:
    """Names patients. Two that Slicer keeps apart stay apart, even if they have one name."""

    def __init__(self) -> None:
        self._owners: dict[str, object] = {}

    def name(self, wanted: str, patient: object) -> str:
        is_own = self._owners.setdefault(wanted.casefold(), patient) == patient
        return wanted if wanted and is_own else f"{wanted} ({patient})".strip()


def from_database(
    manifest: Path,
    source: str,
    target: str,
    patterns: Mapping[str, str] | None = None,
    max_days: int = MAX_DAYS,
    overwrite: bool = False,
) -> Steps[Path]:
    contrasts, database = Contrasts(source, target, patterns), getattr(slicer, "dicomDatabase", None)
    if not database or not database.isOpen:
        raise MRSynthError(_("No DICOM database is open. Open one in the DICOM module."))
    outputs = Outputs([(manifest, "manifest")], overwrite=overwrite)
    scans, subjects = [], _Subjects()
    for patient in database.patients():
        patient_id, name = (database.fieldForPatient(field, patient) for field in ("PatientID", "PatientsName"))
        # The database takes all scans with one anonymiser's ID and name for one patient.
        unknown = not Person.of({"PatientID": patient_id, "PatientName": name})
        for number, study in enumerate(database.studiesForPatient(patient)):
            subject = subjects.name(patient_id, f"{patient}.{number}" if unknown else patient)
            for series in database.seriesForStudy(study):
                if files := [Path(file) for file in database.filesForSeries(series) if file]:
                    scans.append(_series(subject, files))
                yield None
    pairing = _paired(scans, contrasts, max_days)
    with outputs.writing() as draft:
        write_manifest(draft(manifest), pairing)
    _show(pairing)
    return manifest


def from_scene(
    folder: Path,
    source: str,
    target: str,
    patterns: Mapping[str, str] | None = None,
    max_days: int = MAX_DAYS,
    overwrite: bool = False,
) -> Steps[Path]:
    contrasts, subjects = Contrasts(source, target, patterns), _Subjects()
    nodes = [
        node
        for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
        if node.GetClassName() == "vtkMRMLScalarVolumeNode" and node.GetImageData() and not node.GetHideFromEditors()
    ]
    loaded_from = [next(origins.files(node), None) for node in nodes]
    outputs = Outputs([(folder, SCENE_DATASET)], inputs=loaded_from, overwrite=overwrite)
    scans = [_volume(node, folder.absolute() / f"volume-{at:04}.nrrd", subjects) for at, node in enumerate(nodes, 1)]
    pairing = _paired(scans, contrasts, max_days)
    folder.mkdir(output_folder_mode(), parents=True, exist_ok=True)
    with outputs.writing() as draft:
        for node, scan in zip(nodes, scans, strict=True):
            if not scan.skip:
                with scratch_folder() as scratch:
                    volume = yield from transfer.send_node(node, scratch)
                    yield Request("export.draft", {"image": volume, "destination": draft(folder) / scan.path.name})
        write_manifest(draft(folder) / MANIFEST, pairing)
    _show(pairing)
    return folder / MANIFEST


def _series(subject: str, files: list[Path]) -> Scan:
    try:
        return scan_of_files(subject, files)
    except Exception:  # pydicom raises nearly anything on a damaged file
        return Scan(subject, "", files[0].parent, skip="its files are missing or damaged")


def _volume(node: slicer.vtkMRMLScalarVolumeNode, path: Path, subjects: _Subjects) -> Scan:
    """A volume belongs to the subject above it in the hierarchy, and its study is the visit."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    patient, study = (item and hierarchy.GetItemAncestorAtLevel(item, level) for level in ("Patient", "Study"))
    if not patient:
        return Scan("", node.GetName(), path, skip="not under a subject in the Data module")
    subject = subjects.name(
        hierarchy.GetItemAttribute(patient, "DICOM.PatientID") or hierarchy.GetItemName(patient), patient
    )
    if tags.provenance(node):
        return Scan(subject, node.GetName(), path, skip="synthetic")
    scan = Scan(subject, node.GetName(), path, modality=hierarchy.GetItemAttribute(item, "DICOM.Modality"))
    if node.GetAttribute("DICOM.instanceUIDs") and (files := [Path(file) for file in origins.files(node)]):
        header = _series(subject, files)
        if header.modality:
            scan = replace(header, name=f"{scan.name}: {header.name}", path=path, series="", files=())
    if study and not scan.date:
        with suppress(ValueError):
            scan = replace(scan, date=datetime.date.fromisoformat(hierarchy.GetItemAttribute(study, "DICOM.StudyDate")))
    return replace(scan, visit=str(study))


def _paired(scans: list[Scan], contrasts: Contrasts, max_days: int) -> Pairing:
    if not scans:
        raise MRSynthError(_("There are no scans to make a dataset from. Import or load some first."))
    return pair([scans], contrasts, max_days)


def _show(pairing: Pairing) -> None:
    header, *rows = pairing.rows()
    tables.add_table(_("Training pairs"), header, rows)
