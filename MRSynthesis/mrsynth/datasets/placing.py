"""What a template makes of each scan: its subject, its visit and its contrast."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mrsynth.datasets import names
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.found import Found
from mrsynth.datasets.scans import SPLIT_NAMES, Scan
from mrsynth.datasets.template import FIELDS, Fields, Template
from mrsynth.volumes.contrast_names import DERIVED, MASK


@dataclass(frozen=True)
class Placed:
    """One reading of a scan's path."""

    found: Found
    scan: Scan  # its `folder` is the template's subject, and its `site` ends in the template's
    fields: dict[str, list[str]]  # the texts of each of `FIELDS`
    words: tuple[str, ...]  # the names that are to describe the scan
    has_folder: bool  # the subject is named by a folder, and not by the file
    branch: tuple[str, ...]  # the folders above a series that the template leaves unexplained

    @property
    def patient(self) -> tuple[Path, str]:
        return self.scan.site, self.scan.folder


@dataclass(frozen=True)
class Layout:
    """A template, applied to the paths of the dataset `root` below its folders `prefix`."""

    template: Template
    root: Path
    prefix: tuple[str, ...]
    contrasts: Contrasts

    def place(self, found: Iterable[Found]) -> tuple[list[Placed], list[Found]]:
        """The scans that fit, and those that do not."""
        options = [(one, self.readings(one)) for one in found]
        first = (min(some, key=self._oddness) for _, some in options if some)
        subjects = {one.scan.folder for one in first if one.scan.contrast in self.contrasts.used}
        placed = [min(some, key=lambda one: self._oddness(one, subjects)) for _, some in options if some]
        return placed, [one for one, some in options if not some]

    def readings(self, found: Found) -> list[Placed]:
        """Every way in which the scan's path fits. A split folder is passed over, unless the template needs it."""
        lifted = found.without_split()
        return list(self._readings(lifted)) or ([] if lifted is found else list(self._readings(found)))

    def _readings(self, found: Found) -> Iterator[Placed]:
        if found.parts[: len(self.prefix)] == self.prefix:
            for fields, below in self.template.cuts(found.parts[len(self.prefix) :]):
                if placed := self._placed(found, fields, below):
                    yield placed

    def _placed(self, found: Found, cut: Fields, below: tuple[str, ...]) -> Placed | None:
        of, fields = self.contrasts.of, {name: [text for field, text in cut if field == name] for name in FIELDS}
        subject, *others = set(fields["{subject}"]) or [self.root.resolve().name]
        splits = [SPLIT_NAMES.get(text.lower()) for text in fields["{split}"]]
        if others or not all(splits) or not all(of(text) or names.is_container(text) for text in fields["{contrast}"]):
            return None
        own = [part for part in found.parts[:-1] if subject in part] if fields["{visit}"] else []
        for prefix in (*own, subject):  # anna_v1/anna_v1_lesion_mask
            below = tuple(names.without_prefix(name, prefix) for name in below)
        folders, stem = (below, ()) if found.is_dicom else (below[:-1], below[-1:])
        words = (*fields["{contrast}"], *filter(of, folders), *stem)
        visits = [folder for folder in folders if names.is_visit(folder)]
        visits += [match[0] for word in words for match in names.VISIT.finditer(word)]
        branch = tuple(
            folder
            for folder in (folders[:-1] if found.has_own_folder else folders)
            if not (of(folder) or names.is_visit(folder) or names.is_container(folder) or folder == subject)
        )
        if not found.is_dicom and (branch or not words):
            return None
        visit = "/".join(dict.fromkeys([*fields["{visit}"], *visits]))
        scan = self._series(found.scan, words, visit) if found.is_dicom else self._file(found.scan, words, visit)
        site = self.root.absolute().joinpath(*fields["{site}"])
        scan = replace(scan, subject=subject, folder=subject, site=site, split=next(filter(None, splits), scan.split))
        return Placed(found, scan, fields, words, found.is_dicom or bool(below), branch)

    def _file(self, scan: Scan, words: tuple[str, ...], visit: str) -> Scan:
        """A file's own name outvotes its folder's, as in T1w/T2w.nii, unless that adds to it, as in t1ce/t1.nii."""
        nearest = next(filter(None, map(self.contrasts.of, reversed(words))), "")
        name = words[-1] if self.contrasts.of(words[-1]) == MASK else " ".join(words)
        whole = self.contrasts.of(name)
        contrast = whole if whole.startswith(nearest) or whole in (MASK, DERIVED) else nearest
        return replace(scan, name=name, contrast=contrast, visit=visit, date=names.date_in(visit), rank=(-len(name),))

    def _series(self, scan: Scan, words: tuple[str, ...], visit: str) -> Scan:
        from mrsynth.datasets.dicom import as_contrast

        if sorted_as := [word.lower() for word in words if word.lower() in self.contrasts.names]:
            return replace(as_contrast(scan, sorted_as[-1], self.contrasts), visit=visit)
        visit = visit if visit or scan.date else scan.visit
        return replace(scan, contrast=self.contrasts.of(scan.name, scan.modality), visit=visit)

    def _oddness(self, one: Placed, subjects: Container[str] = ()) -> tuple[int, ...]:
        """Of the ways to cut a name, the least odd is taken. `subjects` are those that have a scan in use.

        A visit or a contrast takes as much of a name as it has known words for, and otherwise as little as it can.
        """
        subject, visit, contrast = (" ".join(one.fields[name]) for name in ("{subject}", "{visit}", "{contrast}"))
        is_known_visit = bool(names.PERHAPS_VISIT.fullmatch(visit))
        return (
            subject not in subjects,
            visit.lower() in self.contrasts.names,
            0 if is_known_visit or (visit and subject in subjects and "[" in self.template.text) else 1 + bool(visit),
            len(names.unexplained(contrast, self.contrasts)),
            -len(contrast),
            len(subject) if is_known_visit or not visit else -len(subject),
        )
