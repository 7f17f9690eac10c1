"""What `synthesize` and `segment` return when they write files. Needs only the standard library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mrsynth.core.errors import Hint
from mrsynth.core.notices import Notice


@dataclass(frozen=True)
class Outcome:
    """What became of one input.

    Attributes:
        source: The input's path.
        output: The first of the `outputs`; None if the input failed.
        error: Why it failed.
        skipped: The result was there already.
        warnings: What the user should know about the result.
        outputs: The path of each target's synthetic image; from `segment`, that of the label map.
        hint: If it failed, the option that would help.
        labels: The label map's path, if one was asked for.
        volumes: Its volumes in ml, as in `Segmentation`.
        series: The DICOM series that was taken, as the option `series` names it.
        failed_checks: The codes that `allow` would have to pass.
    """

    source: Path
    output: Path | None = None
    error: str = ""
    skipped: bool = False
    warnings: tuple[Notice, ...] = ()
    outputs: tuple[Path, ...] = ()
    hint: Hint | None = None
    labels: Path | None = None
    volumes: Mapping[str, float] = field(default_factory=dict, repr=False, hash=False)
    series: str = ""
    failed_checks: tuple[str, ...] = ()


class Outcomes(list[Outcome]):
    """One for each input, in their order.

    Attributes:
        table: The CSV file with a row for each input. None for one input without `volumes`.
        sheet: The first page of its contact sheet.
    """

    table: Path | None = None
    sheet: Path | None = None
