"""Whose a scan is, and which voxels it holds. Importing this needs only the standard library."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

from mrsynth.core.notices import Notice, fault

if TYPE_CHECKING:
    import SimpleITK as sitk

KEYWORDS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
"""The DICOM attributes that a `Person` is made of, in the order of its fields."""

TWO_PATIENTS = "two-patients"

_FIELD_NAMES = ("patient IDs", "issuers of the patient ID", "patient names", "birth dates")
# What anonymisers write for everyone. These are matched against a value's letters and digits, in lower case.
_PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed|e)?)?0*|deid(entified)?|unknown|none|null|removed|deleted|redacted|blinded|hidden|dummy|empty|test"
    r"|patient|subject|volunteer|id|(no|first|last)?name)*+|0+|xxx+|na"
)
# Letters that carry no accent to take off, and the pairs that stand for an umlaut or a ring where there is only ASCII.
_PLAIN_LETTERS = str.maketrans({"ø": "o", "æ": "a", "œ": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "\u0131": "i"})
_SPELT_OUT = re.compile(r"(?<=[aou])e|(?<=a)a")
_PLACEHOLDER_BIRTH_DATE = re.compile(r"(0|1[0-8]|[3-9])\d*|19000101")


@dataclass(frozen=True, repr=False)  # patients' details stay out of logs
class Person:
    """What a DICOM header says of its patient, in a form that can be compared. Make one with `Person.of`.

    A field is empty if the header lacks it, or holds an anonymiser's stock value such as ANON or 19000101. A plain
    volume file has `Person()`.
    """

    id: str = ""
    issuer: str = ""
    name: str = ""  # the family and the first given name as one word, then a space and any further given names
    birth_date: str = ""

    @classmethod
    def of(cls, header: Any) -> "Person":
        """`header` is a pydicom dataset, or a dictionary of the `KEYWORDS`' values."""
        patient_id, issuer, name, born = (str(header.get(keyword) or "") for keyword in KEYWORDS)
        born = re.sub(r"\D", "", born)
        born = "" if _PLACEHOLDER_BIRTH_DATE.fullmatch(born) else born
        return cls(_known(patient_id), _known(issuer), _main_names(name), born)

    @property
    def main(self) -> "Person":
        """Without further given names, which one header may have and the next may not."""
        return replace(self, name=self.name.partition(" ")[0])

    @property
    def is_certain(self) -> bool:
        """Whether only one person can have this header. Anonymisers often keep just the year of birth."""
        if self.birth_date.endswith("0101"):
            return bool(self.id) and self.main.name.isalpha()
        return bool(self.birth_date and (self.id or self.name))

    def __bool__(self) -> bool:
        return bool(self.id or self.issuer or self.name or self.birth_date)


def why_two_people(one: Person, other: Person) -> str:
    """Why two headers are not one patient's, as in "their birth dates differ". The values are never quoted.

    Empty if they agree in every field that both have. That is no proof of one person: plain files have no fields.
    """
    for what, ours, theirs in zip(_FIELD_NAMES, astuple(one), astuple(other), strict=True):
        if not (_is_same_name(ours, theirs) if what == "patient names" else _agree(ours, theirs)):
            return f"their {what} differ"
    return ""


def combined(people: Iterable[Person]) -> Person | None:
    """One person with all that the headers say together; None if any two of them are two people."""
    people = set(people)
    fullest = Person(*(max(sorted(column), key=len) for column in zip(*map(astuple, people), strict=True)))
    return None if any(why_two_people(fullest, person) for person in people) else fullest


def is_placeholder(value: str) -> bool:
    """Whether a header's value is empty, or what an anonymiser writes for everyone, such as ANON or REMOVED."""
    return bool(_PLACEHOLDER.fullmatch(_letters_and_digits(value.casefold())))


def two_patients(people: Mapping[str, Person]) -> list[Notice]:
    """A fault if the headers name two patients. `people` is by a label such as "the T1 scan", never by a path."""
    for one, other in combinations(people, 2):
        if reason := why_two_people(people[one], people[other]):
            text = f"{one[0].upper()}{one[1:]} and {other} belong to different patients: {reason}."
            return [fault(TWO_PATIENTS, text)]
    return []


def content_digest(image: "sitk.Image") -> str:
    """A hash of all of a volume's voxels.

    It stays the same in another file format, pixel type or axis order, and under another header or position.
    """
    import numpy as np
    import SimpleITK as sitk

    oriented = sitk.DICOMOrient(image, "LPS")
    digest = hashlib.sha256(repr(oriented.GetSize()).encode())
    for plane in sitk.GetArrayViewFromImage(oriented):
        digest.update((plane.astype("<f4") + np.float32(0)).tobytes())  # the sum turns -0 into 0
    return digest.hexdigest()[:24]


def _known(value: str) -> str:
    return "" if is_placeholder(value) else unicodedata.normalize("NFKC", value).casefold().strip()


def _agree(one: str, other: str) -> bool:
    return not (one and other) or one == other


def _is_same_name(one: str, other: str) -> bool:
    """John agrees with John A and John Paul, and Xiao Ming with Xiaoming. Mary Ann and Mary Jane are two people."""
    shorter, longer = sorted((one, other), key=lambda name: len(name.replace(" ", "")))
    letters = shorter.replace(" ", "")
    return not letters or (longer.replace(" ", "").startswith(letters) and len(letters) >= len(longer.split()[0]))


def _main_names(name: str) -> str:
    """The family and given names of a DICOM person name, and any number in the rest.

    Two departments often differ over middle names, titles, accents and punctuation.
    """
    spelling = next(filter(_letters_and_digits, name.split("=")), "")  # alphabetic, ideographic or phonetic
    family, given, *rest = [*spelling.casefold().split("^"), ""]
    numbers = re.sub(r"\D", "", "".join(rest))
    if is_placeholder(family + given + numbers):
        return ""
    first, *further = given.split() or [""]
    if numbers or re.search(r"\d", given):  # Case 1 is not short for Case 12
        first, further = given + numbers, []
    words = (_letters_and_digits(word).translate(_PLAIN_LETTERS) for word in (family, first, "".join(further)))
    return "{}{} {}".format(*(_SPELT_OUT.sub("", word) for word in words)).strip()


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text)))
