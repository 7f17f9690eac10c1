"""Where each input's results go, and whether they are there already."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import SimpleITK as sitk

from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.outputs import is_free
from mrsynth.outputs.kinds import Kind
from mrsynth.synthesis.sources import PLACE_DIGITS, Sources, absolute, place_digest
from mrsynth.volumes import files
from mrsynth.volumes.formats import ARCHIVE, WRITABLE, is_volume_file, volume_stem, volume_suffix
from mrsynth.volumes.provenance import Provenance

IMAGE, EXPECTED_ERROR = "image", "expected error"  # as `Provenance.kind` has them
WRITTEN_AS = {".nhdr": ".nrrd", ".mhd": ".mha"}  # inputs' endings; any other that is not written gives .nii.gz


@dataclass(frozen=True)
class Destination:
    """Where one target's image, or its expected error, goes."""

    path: Path
    target: Contrast
    shows: str  # IMAGE or EXPECTED_ERROR
    dicom: bool = False
    named: bool = False  # the user gave this very file, so it may hold another input's result

    def fitted(self, image: sitk.Image) -> "Destination":
        """The same, in a format that holds this image's grid."""
        if self.named:
            files.check_format(self.path, image)
        elif not self.dicom and not files.can_hold(volume_suffix(self.path), image):
            return replace(self, path=self.path.with_name(volume_stem(self.path) + ".nrrd"))
        return self

    def kind(self, fingerprint: str = "") -> Kind:
        """Where the name is not the user's choice, only a result of the input with this fingerprint is replaced."""
        if self.named:
            return self.shows

        def is_same(_: object) -> bool:
            mark = self._mark()
            parts = (slice(PLACE_DIGITS), slice(PLACE_DIGITS, None))
            return mark is not None and any(mark.fingerprint[part] == fingerprint[part] for part in parts)

        name = f"{self.target.label} result of this input"
        if self.dicom:
            from mrsynth.volumes.dicom.export import series_kind

            return series_kind(name, is_same)
        return Kind(name, is_same)

    def finished(self, fingerprint: str, identity: str, slices: int) -> Provenance | None:
        """The mark of a whole result that is already here, from this input and model."""
        mark = None if self.named else self._mark()
        if mark and (mark.fingerprint[PLACE_DIGITS:], mark.identity) == (fingerprint[PLACE_DIGITS:], identity):
            return mark if self._depth() == slices else None
        return None

    def write(self, image: sitk.Image, draft: Path, sources: Sources) -> None:
        if self.dicom:
            from mrsynth.volumes.dicom.export import write_slices

            write_slices(image, draft, sources.series)
        else:
            files.write_volume(image, draft)

    def _mark(self) -> Provenance | None:
        """That of what is here, if it shows the same thing. Any one slice of a series may be damaged."""
        paths = _exported_slices(self.path) if self.dicom else [self.path] * self.path.is_file()
        mark = next(filter(None, map(files.read_provenance, paths)), None)
        return mark if mark and (mark.contrast, mark.kind) == (self.target, self.shows) else None

    def _depth(self) -> int:
        """How many slices can be read here."""
        try:
            if not self.dicom:
                return int(files.read_volume(self.path).GetDepth())
            from mrsynth.volumes.dicom.reading import read_dicom

            return int(read_dicom(_exported_slices(self.path)).GetDepth())
        except MRSynthError:
            return 0


def plan(
    sources: Sequence[Path], targets: Sequence[Contrast], output: Path, shows: str, dicom: bool
) -> list[list[Destination]]:
    """For each source, one destination for each target. In a folder, results are named `<input>_synthetic-<target>`."""
    single = len(sources) == len(targets) == 1
    if is_volume_file(output):
        if dicom or not single:
            raise MRSynthError(
                f"With several inputs or targets, or --dicom, the output is a folder, not the file {output}."
            )
        files.check_format(output)
        return [[Destination(output, targets[0], shows, named=True)]]
    if single and not dicom and output.suffix and not output.is_dir():
        files.check_format(output)  # a mistyped ending, not a folder
    if single and dicom and (is_free(output) or _exported_slices(output)):
        return [[Destination(output, targets[0], shows, dicom)]]
    endings = [("-expected-error" * (shows != IMAGE)) + ("" if dicom else _suffix_for(source)) for source in sources]
    return [
        [Destination(output / f"{name}_synthetic-{target}{ending}", target, shows, dicom) for target in targets]
        for name, ending in zip(distinct_names(sources), endings, strict=True)
    ]


def distinct_names(sources: Sequence[Path]) -> list[str]:
    """Each file's name without its ending, after as many of its folders' names as it takes to tell it apart."""
    parts = []
    for source in sources:
        path = absolute(source)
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
        name if counts[name.casefold()] == 1 else f"{name}-{place_digest(source)}"
        for name, source in zip(names, sources, strict=True)
    ]


def _suffix_for(source: Path) -> str:
    suffix = volume_suffix(source)
    return suffix if suffix in WRITABLE else WRITTEN_AS.get(suffix, ".nii.gz")


def _exported_slices(folder: Path) -> list[Path]:
    from mrsynth.volumes.dicom.export import exported_slices  # pydicom is slow to import

    return exported_slices(folder)
