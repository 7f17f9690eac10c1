"""JPEG, JPEG-LS and JPEG 2000 frames, decoded by SimpleITK's GDCM in a child process.

GDCM reports corrupt JPEG data only on standard error, while returning a garbled picture, and some files make it
abort. In a child, the first can be heard and the second costs one case, not the batch.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from subprocess import PIPE, STDOUT, Popen

import numpy as np
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames

from mrsynth.outputs.scratch import scratch_folder

SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
PIXEL_MODULE = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")
CORRUPT = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)|Premature end")  # sound files have a few bytes of padding
DONE = b"<decoded>"
CHILD = f"""
import sys, SimpleITK as sitk
for request in sys.stdin:
    sitk.WriteImage(sitk.ReadImage("frame.dcm", imageIO="GDCMImageIO"), "frame.nrrd")
    print({DONE.decode()!r}, flush=True)
"""

Decoder = Callable[[Dataset, int], np.ndarray]


@contextmanager
def jpeg_decoder() -> Iterator[Decoder]:
    """Yield a function from a data set and a frame index to stored values. It raises ValueError on a bad frame."""
    with (
        scratch_folder() as folder,
        Popen([sys.executable, "-c", CHILD], bufsize=0, stdin=PIPE, stdout=PIPE, stderr=STDOUT, cwd=folder) as child,
    ):
        last: tuple[Dataset, list[bytes]] | None = None

        def decode(dataset: Dataset, index: int) -> np.ndarray:
            nonlocal last
            assert child.stdin and child.stdout
            if last is None or last[0] is not dataset:  # finding one frame takes as long as finding them all
                count = int(dataset.get("NumberOfFrames") or 1)
                last = dataset, list(generate_frames(dataset.PixelData, number_of_frames=count))
            _frame_alone(dataset, last[1][index]).save_as(folder / "frame.dcm", enforce_file_format=True)
            child.stdin.write(b"\n")
            for line in child.stdout:
                if CORRUPT.search(line):
                    break
                if DONE in line:
                    return sitk.GetArrayFromImage(sitk.ReadImage(str(folder / "frame.nrrd")))
            raise ValueError("the frame cannot be decoded")

        yield decode


def _frame_alone(dataset: Dataset, frame: bytes) -> Dataset:
    """From the real file, GDCM would rescale every frame as the first, and invert MONOCHROME1."""
    bare = Dataset()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.UID("2.25.1")
    bare.PhotometricInterpretation = "MONOCHROME2"
    for keyword in PIXEL_MODULE:
        bare.add(dataset[keyword])
    bare.PixelData = encapsulate([frame])
    return bare
