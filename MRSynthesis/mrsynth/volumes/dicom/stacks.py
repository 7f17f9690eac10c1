"""From the frames of one DICOM series to its stacks: sets of parallel slices that pass each place once."""

from collections import defaultdict

import numpy as np

from mrsynth.core.identity import KEYWORDS
from mrsynth.volumes.dicom.headers import Contents, Frame, text
from mrsynth.volumes.dicom.sources import folder_of, size_of

SAME_PLACE_MM = 0.01
SAME_COSINE = 1e-3
RECENT_STACKS = 16  # a rotating projection has thousands of orientations, which are not all compared with each other
MOST_STEPS_BETWEEN_BLOCKS = 3
FEWEST_REJOINED = 3
# What the slices of one series share, even after an anonymiser has given each its own UIDs.
KINSHIP = (*KEYWORDS, "StudyDate", "Modality", "SeriesNumber", "SeriesDescription", "ConvolutionKernel", "EchoTime")


def stacks_of(frames: list[Frame]) -> tuple[list[list[Frame]], list[Frame]]:
    """The stacks, and the odd frames that belong to none. Copies and localizers are in neither."""
    frames = [frame for frame in _without_copies(frames) if "LOCALIZER" not in frame.image_type]
    stacks = _joined([part for stack in _parallel_stacks(frames) for part in _split_repeats(stack)])
    # One or two images that match nothing else are reference pictures.
    longest = max(map(len, stacks), default=0)
    fewest = min(3, longest // 2 + 1)
    odd = [frame for stack in stacks if len(stack) < fewest for frame in stack]
    return [stack for stack in stacks if len(stack) >= fewest], odd


def heights_of(frames: list[Frame], normal: np.ndarray) -> np.ndarray:
    """Each frame's position along a normal, in mm."""
    return np.array([frame.position for frame in frames]) @ normal


def same_pixel_grid(one: Frame, other: Frame) -> bool:
    return one.shape == other.shape and _close(one.spacing, other.spacing)


def beyond(stack: list[Frame], frames: list[Frame]) -> list[Frame]:
    """Those of the frames that are roughly parallel to a stack, and past one of its ends."""
    normal = stack[0].axes[2]
    heights = heights_of(stack, normal)
    low, high = heights.min() - 0.1, heights.max() + 0.1
    return [one for one in frames if abs(one.axes[2] @ normal) > 0.8 and not low < _middle(one) @ normal < high]


def rejoined(found: list[Contents]) -> list[Contents]:
    """Put together each series in which an anonymiser gave every slice its own series UID."""
    whole, kin = [], defaultdict(list)
    for contents in found:
        if len(contents.frames) == 1 and not contents.unusable:
            kin[tuple(text(contents.header, keyword) for keyword in KINSHIP)].append(contents)
        else:
            whole.append(contents)
    return whole + [contents for slices in kin.values() for contents in _rejoined(slices)]


def _rejoined(slices: list[Contents]) -> list[Contents]:
    """One series if the slices are plainly one stack. Failing that, one for each study or folder in which they are."""
    if _is_one_stack(slices):
        first = min(slices, key=lambda one: (one.frames[0].number or 0, one.frames[0].position))
        damaged = {uid: path for one in slices for uid, path in one.damaged.items()}
        return [Contents(first.header, [one.frames[0] for one in slices], damaged=damaged)]
    for place_of in (lambda one: text(one.header, "StudyInstanceUID"), lambda one: folder_of(one.frames[0].path)):
        groups = defaultdict(list)
        for one in slices:
            groups[place_of(one)].append(one)
        if 1 < len(groups) <= len(slices) // 2:
            return [contents for group in groups.values() for contents in _rejoined(group)]
    return slices


def _is_one_stack(slices: list[Contents]) -> bool:
    """Whether they are parallel, on one line and numbered along it. Two people's slices, mixed, are not."""
    frames = [one.frames[0] for one in slices]
    studies = {text(one.header, "StudyInstanceUID") for one in slices}
    if len(frames) < FEWEST_REJOINED or len(studies) not in (1, len(slices)):
        return False
    if not all(_close(frames[0].orientation, frame.orientation) for frame in frames):
        return False
    heights = heights_of(frames, frames[0].axes[2])
    order = np.argsort(heights)
    positions = np.array([_middle(frames[index]) for index in order])
    jumps = np.diff([frames[index].number or 0 for index in order])
    if np.diff(heights[order]).min() < SAME_PLACE_MM or not ((jumps > 0).all() or (jumps < 0).all()):
        return False
    way = (positions[-1] - positions[0]) / np.linalg.norm(positions[-1] - positions[0])
    return bool(np.linalg.norm(np.cross(positions - positions[0], way), axis=1).max() < 1)  # mm off the line


def _middle(frame: Frame) -> np.ndarray:
    down, along = (np.array(frame.shape) - 1) / 2 * frame.spacing
    return frame.position + np.array([along, down]) @ np.reshape(frame.orientation, (2, 3))


def _close(ours: tuple[float, ...], theirs: tuple[float, ...]) -> bool:
    return all(abs(a - b) < SAME_COSINE for a, b in zip(ours, theirs, strict=True))


def _without_copies(frames: list[Frame]) -> list[Frame]:
    """In instance order. Of two copies of an image the longer file is kept, as the other may be cut short."""
    by_length = sorted(frames, key=lambda frame: size_of(frame.path))
    # Some anonymisers give every image the same UID, or none.
    kept = {(one.sop_uid or one.path, one.index, one.number, one.position, one.repeats): one for one in by_length}
    return sorted(kept.values(), key=lambda frame: (frame.number or 0, frame.sop_uid, frame.index))


def _parallel_stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Group frames by orientation and pixel grid."""
    stacks: list[list[Frame]] = []
    known: dict[object, list[Frame]] = {}
    for frame in frames:
        key = frame.shape, frame.spacing, frame.orientation
        if key not in known:
            alike = (
                stack
                for stack in stacks[-RECENT_STACKS:]
                if same_pixel_grid(stack[0], frame) and _close(stack[0].orientation, frame.orientation)
            )
            known[key] = next(alike, [])
            if not known[key]:
                stacks.append(known[key])
        known[key].append(frame)
    return stacks


def _joined(stacks: list[list[Frame]]) -> list[list[Frame]]:
    """Join blocks that differ only in their field of view, and of which one goes on where the other ends."""
    joined: list[list[Frame]] = []
    for stack in stacks:
        before = next((other for other in joined[-RECENT_STACKS:] if _goes_on(other, stack)), None)
        if before is None:
            joined.append(stack)
        else:
            before += stack
    return joined


def _goes_on(one: list[Frame], other: list[Frame]) -> bool:
    if not _close(one[0].orientation, other[0].orientation) or one[0].repeats[0] != other[0].repeats[0]:  # the echo
        return False
    lower, upper = sorted((np.sort(heights_of(stack, one[0].axes[2])) for stack in (one, other)), key=min)
    step = max(*np.diff(lower), *np.diff(upper), one[0].thickness, other[0].thickness)
    return bool(SAME_PLACE_MM < upper[0] - lower[-1] <= MOST_STEPS_BETWEEN_BLOCKS * step)


def _split_repeats(stack: list[Frame]) -> list[list[Frame]]:
    """Part the echoes, time points or acquisitions of a stack that passes the same places more than once."""
    repeated = _repeated(stack)
    for aspect in range(len(stack[0].repeats) if repeated else 0):
        parts = defaultdict(list)
        for frame in stack:
            parts[frame.repeats[aspect]].append(frame)
        # Sequential CT numbers each turn as an acquisition, and two blocks may share a slice: neither is a repeat.
        covers_again = 2 * repeated >= len(stack) - max(map(len, parts.values()))
        if covers_again and sum(map(_repeated, parts.values())) < repeated:
            return [piece for part in parts.values() for piece in _split_repeats(part)]
    return [stack]


def _repeated(stack: list[Frame]) -> int:
    heights = np.sort(heights_of(stack, stack[0].axes[2]))
    return int((np.diff(heights) < SAME_PLACE_MM).sum())
