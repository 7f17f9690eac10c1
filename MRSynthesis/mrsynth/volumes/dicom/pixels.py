"""A frame's pixels in real units."""

from contextlib import ExitStack
from functools import cache, lru_cache

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.pixels import pixel_array

from mrsynth.core.contrasts import CT, MR
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.dicom import jpeg
from mrsynth.volumes.dicom.headers import Frame
from mrsynth.volumes.dicom.sources import Bounded, DicomFile, size_of

LOWEST_HU = -1024
MOST_PIXELS_PER_BYTE = 10_000  # a blank JPEG 2000 slice reaches about 1000
# Of any other compression, a file that cannot be decoded is more likely sound than damaged.
READ_SYNTAXES = (
    *uid.UncompressedTransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *(uid.JPEG2000, uid.JPEG2000Lossless, uid.RLELossless),
)


class FrameReader:
    """Reads the frames of one series, keeping the last file open for the next frame of it. `stack` cleans up."""

    def __init__(self, modality: str, stack: ExitStack) -> None:
        self.air = (CT if modality == CT.name else MR).air
        self.shown_inverted = False
        self._dataset = lru_cache(maxsize=1)(_read_file)
        self._jpeg_decoder = cache(lambda: stack.enter_context(jpeg.jpeg_decoder()))

    def __call__(self, frame: Frame) -> np.ndarray:
        """Rescaled values, with padding as air: int16 if that holds them exactly, else float32."""
        syntax = uid.ImplicitVRLittleEndian
        try:
            dataset = self._dataset(frame.path)
            syntax = dataset.file_meta.TransferSyntaxUID
            stored = self._stored_values(dataset, frame.index).reshape(frame.shape)
            padding = padding_of(dataset, stored)
        except MemoryError:
            raise
        except Exception as error:  # the decoders raise nearly anything on a damaged file
            if isinstance(error, OSError) and error.errno:  # such as no room for the decoder's copy
                raise MRSynthError(f"Cannot decode {frame.path}: {error.strerror}.") from error
            if syntax not in READ_SYNTAXES:
                cause = f"is compressed in a way that cannot be read ({syntax.name}). Export the series uncompressed"
            else:
                cause = "is cut short or damaged. Copy or export the series again"
            raise MRSynthError(f"The slice {frame.path} {cause}.") from error
        self.shown_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
        slope, intercept = frame.rescale
        values = stored.astype(np.float32)
        values *= slope
        values += intercept
        if padding is not None and not (self.air and LOWEST_HU <= values[padding][0] <= self.air):
            values[padding] = values[~padding].max(initial=0) if self.shown_inverted and not self.air else self.air
        whole = stored.dtype.kind in "iu" and slope.is_integer() and intercept.is_integer()
        return values.astype(np.int16) if whole and values.min() >= -(2**15) and values.max() < 2**15 else values

    def _stored_values(self, dataset: Dataset, index: int) -> np.ndarray:
        if dataset.file_meta.TransferSyntaxUID in jpeg.SYNTAXES:
            return self._jpeg_decoder()(dataset, index)
        return pixel_array(dataset, index=index, raw=True)


def _read_file(path: DicomFile) -> Dataset:
    with path.open("rb") as file:
        dataset = pydicom.dcmread(Bounded(file), force=True)
    if dataset.Rows * dataset.Columns > MOST_PIXELS_PER_BYTE * size_of(path):
        raise EOFError  # before a decoder takes the memory that the header claims
    if "TransferSyntaxUID" not in dataset.file_meta:  # a bare data set, as old archives store them
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def padding_of(dataset: Dataset, stored: np.ndarray) -> np.ndarray | None:
    """Pixels outside the scanned circle: those with the padding value that reach the left or right edge."""
    first = dataset.get("PixelPaddingValue")
    if not isinstance(first, int):
        return None
    last = dataset.get("PixelPaddingRangeLimit")
    # The cast also mends -2000 written as the unsigned 63536.
    low, high = np.sort(np.array([first, last if isinstance(last, int) else first]).astype(stored.dtype))
    marked = (stored >= low) & (stored <= high)
    if not (marked[:, 0].any() or marked[:, -1].any()):
        return None
    return np.logical_and.accumulate(marked, axis=1) | np.logical_and.accumulate(marked[:, ::-1], axis=1)[:, ::-1]
