"""Where each input's results go, and whether they are there already."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import SimpleITK as sitk

from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.outputs import Kind, is_free
from mrsynth.synthesis.inputs import Input
from mrsynth.synthesis.sources import Sources
from mrsynth.volumes import files
from mrsynth.volumes.formats import ARCHIVE, WRITABLE, is_volume_file, volume_stem, volume_suffix
from mrsynth.volumes.provenance import OutputKind, Provenance

WRITTEN_AS = {".nhdr": ".nrrd", ".mhd": ".mha"}  # inputs' endings; any other that is not written gives .nii.gz


@dataclass(frozen=True)
class Destination:
    """Where one of a target's outputs goes."""

    path: Path
    target: Contrast
    shows: OutputKind
    dicom: bool = False
    named: bool = False  # the user gave this very file

    def fitted(self, image: sitk.Image) -> "Destination":
        """The same, in a format that holds this image's grid."""
        if self.named:
            files.check_format(self.path, image)
        elif not self.dicom and not files.can_hold(volume_suffix(self.path), image):
            return replace(self, path=self.path.with_name(volume_stem(self.path) + ".nrrd"))
        return self

    @property
    def kind(self) -> Kind:
        if not self.dicom:
            return self.shows.value
        from mrsynth.volumes.dicom.export import SERIES

        return SERIES

    def finished(self, fingerprint: str, identity: str, slices: int) -> sitk.Image | None:
        """The whole result that is already here, from this input and model."""
        mark = self.mark()
        if mark and (mark.fingerprint, mark.identity) == (fingerprint, identity):
            with suppress(MRSynthError):
                image = self._read()
                return image if image.GetDepth() == slices else None
        return None

    def write(self, image: sitk.Image, draft: Path, sources: Sources) -> None:
        if self.dicom:
            from mrsynth.volumes.dicom.export import write_slices

            write_slices(image, draft, sources.series)
        else:
            files.write_volume(image, draft)

    def mark(self) -> Provenance | None:
        """That of what is here, if it shows the same thing. Any one slice of a series may be damaged."""
        paths = _exported_slices(self.path) if self.dicom else [self.path]
        mark = next(filter(None, map(files.read_provenance, filter(Path.is_file, paths))), None)
        is_same = mark and mark.kind == self.shows and (mark.contrast == self.target or mark.kind == OutputKind.LABELS)
        return mark if is_same else None

    def _read(self) -> sitk.Image:
        if not self.dicom:
            return files.as_mask(self.path)  # a label map may be empty
        from mrsynth.volumes.dicom.reading import read_dicom

        return read_dicom(_exported_slices(self.path))


def plan(
    inputs: Sequence[Input], targets: Sequence[Contrast], output: Path, shows: OutputKind, dicom: bool
) -> list[list[Destination]]:
    """For each input, one destination for each target. In a folder, results are named `<input>_synthetic-<target>`."""
    single = len(inputs) == len(targets) == 1
    if is_volume_file(output):
        if dicom or not single:
            raise MRSynthError(
                f"With several inputs or targets, or DICOM, the output is a folder, not the file {output}."
            )
        files.check_format(output)
        return [[Destination(output, targets[0], shows, named=True)]]
    if single and not dicom and output.suffix and not output.is_dir():
        files.check_format(output)  # a mistyped ending, not a folder
    in_place = Destination(output, targets[0], shows, dicom)
    if single and dicom and (is_free(output) or in_place.mark()):
        return [[in_place]]
    return [
        [
            Destination(output / _file_name(name, target, shows, dicom, one.path), target, shows, dicom)
            for target in targets
        ]
        for name, one in zip(_input_names(inputs), inputs, strict=True)
    ]


def _file_name(name: str, target: Contrast, shows: OutputKind, dicom: bool, source: Path) -> str:
    detail = "" if shows is OutputKind.IMAGE else "-" + shows.replace(" ", "-")
    content = "model-labels" if shows is OutputKind.LABELS else f"synthetic-{target}{detail}"
    suffix = volume_suffix(source)
    ending = "" if dicom else suffix if suffix in WRITABLE else WRITTEN_AS.get(suffix, ".nii.gz")
    return f"{name}_{content}{ending}"


def _input_names(inputs: Sequence[Input]) -> list[str]:
    """Where several series are taken from one path, the name says which."""
    counts = Counter(_absolute(one.path) for one in inputs)
    paths = list(counts)
    names = dict(zip(paths, distinct_names(paths), strict=True))
    return [
        names[path] + ("_series-" + re.sub(r"[^\w.]", "-", one.series) if one.series and counts[path] > 1 else "")
        for one, path in ((one, _absolute(one.path)) for one in inputs)
    ]


def distinct_names(sources: Sequence[Path]) -> list[str]:
    """Each file's name without its ending, after as many of its folders' names as it takes to tell it apart."""
    parts = []
    for source in sources:
        path = _absolute(source)
        stem = volume_stem(path).removesuffix(".dcm").removesuffix(ARCHIVE)
        parts.append([*path.parent.parts[1:], stem])
    depths = [1] * len(sources)
    while True:
        names = ["_".join(own[-depth:]) for own, depth in zip(parts, depths, strict=True)]
        counts = Counter(name.casefold() for name in names)  # Windows ignores case
        twins = Counter("_".join(own).casefold() for own in parts)  # such as ct.nii and ct.nrrd: no folder helps
        clashing = [
            index
            for index, (name, own) in enumerate(zip(names, parts, strict=True))
            if counts[name.casefold()] > twins["_".join(own).casefold()] and depths[index] < len(own)
        ]
        if not clashing:
            break
        for index in clashing:
            depths[index] += 1
    return [
        name if counts[name.casefold()] == 1 else f"{name}-{_place_digest(source)}"
        for name, source in zip(names, sources, strict=True)
    ]


def _place_digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(_absolute(path))).hexdigest()[:8]


def _absolute(path: Path) -> Path:
    """Links are not followed: their names are the ones that the user knows."""
    return Path(os.path.normpath(path.absolute()))


def _exported_slices(folder: Path) -> list[Path]:
    from mrsynth.volumes.dicom.export import exported_slices  # pydicom is slow to import

    return exported_slices(folder)
