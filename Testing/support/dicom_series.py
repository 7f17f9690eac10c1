"""DICOM series as scanners write them, generated for tests and benchmarks."""

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

STUDY = "2.25.1001"
FRAME_OF_REFERENCE = "2.25.1002"


def tilted_axes(degrees):
    """Rows: along a row, down a column. LPS."""
    angle = np.radians(degrees)
    return np.array([[1, 0, 0], [0, np.cos(angle), -np.sin(angle)]])


def slice_corners(shape, table, tilt=0, spacing=(1.0, 1.0)):
    """The first pixel of each slice, when the table moves along z and each slice is centred on it."""
    half = (np.array(shape) - 1) / 2 * spacing
    return np.outer(table, [0, 0, 1]) - half[::-1] @ tilted_axes(tilt)


def scanned(scene, shape, table, tilt=0, spacing=(1.0, 1.0)):
    """What a tilted gantry sees of `scene`, a function from LPS points (..., 3) to values."""
    rows, columns = np.indices(shape)
    plane = np.stack([columns * spacing[1], rows * spacing[0]], axis=-1) @ tilted_axes(tilt)
    return np.array([scene(plane + corner) for corner in slice_corners(shape, table, tilt, spacing)])


def write_series(folder, values, table=None, tilt=0, spacing=(1.0, 1.0), prefix="IM", **attributes):
    """Write int16 slices at the table positions, and return their paths. `attributes` set or, as None, delete."""
    folder.mkdir(parents=True, exist_ok=True)
    table = np.arange(len(values)) * 4.0 if table is None else table
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header = {
        "SOPClassUID": MRImageStorage if attributes.get("Modality") == "MR" else CTImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Modality": "CT",
        "PatientName": "Test^Phantom",
        "PatientID": "PHANTOM-1",
        "StudyDate": "20200102",
        "StudyInstanceUID": STUDY,
        "FrameOfReferenceUID": FRAME_OF_REFERENCE,
        "SeriesInstanceUID": generate_uid(),
        "SeriesNumber": 2,
        "ImageOrientationPatient": [f"{cosine:.7f}" for cosine in tilted_axes(tilt).ravel()],
        "PixelSpacing": list(spacing),
        "SliceThickness": 4,
        "Rows": values.shape[1],
        "Columns": values.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }
    paths = []
    for index, corner in enumerate(slice_corners(values.shape[1:], table, tilt, spacing)):
        own = {
            "SOPInstanceUID": generate_uid(),
            "InstanceNumber": index + 1,
            "ImagePositionPatient": [f"{mm:.5f}" for mm in corner],
            "PixelData": np.rint(values[index]).astype("<i2").tobytes(),
        }
        dataset.update({name: value for name, value in (header | own | attributes).items() if value is not None})
        paths.append(folder / f"{prefix}{index:04}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_multiframe(folder, values, groups, **attributes):
    """One enhanced file. `groups` are its shared functional groups, as {sequence: {keyword: value}}."""
    (path,) = write_series(folder, values[:1], ImagePositionPatient=None, **attributes)
    edit(
        path,
        NumberOfFrames=len(values),
        PixelData=values.astype("<i2").tobytes(),
        SharedFunctionalGroupsSequence=[item(**{name: [item(**held)] for name, held in groups.items()})],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 4 * index])]) for index in range(len(values))
        ],
    )


def edit(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)
