"""Printed tables as Markdown and as LaTeX. Whatever a model or a mask is called, its name stays plain text."""

import re
from collections.abc import Sequence

from mrsynth.core.notices import CAUTION
from mrsynth.reporting.tables import PrintedTable

_LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # at the start of a row, they would belong to the line break before
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def markdown_text(tables: Sequence[PrintedTable], notes: Sequence[str]) -> str:
    """A document with these `tables`, after the `notes` that qualify them."""
    blocks = [_markdown(text) for text in (CAUTION, *notes)]
    for table in tables:
        lines = [f"| {' | '.join(map(_markdown, row))} |" for row in table.lines]
        lines.insert(1, "|---" * len(table.header) + "|")
        blocks += [f"## {_markdown(table.title)}", "\n".join(lines), _markdown(table.caption)]
    return "\n\n".join(blocks) + "\n"


def latex_text(tables: Sequence[PrintedTable], notes: Sequence[str]) -> str:
    """A floating table for each of the `tables`, to \\input into a paper. Every caption ends with the `notes`."""
    lines = [f"% {CAUTION}", r"% These tables need \usepackage{booktabs}."]
    for table in tables:
        rows = [" & ".join(map(_latex_cell, row)) + r" \\" for row in table.lines]
        lines += [
            "",
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3.5pt}",
            f"\\caption{{{_latex(' '.join([f'{table.title}.', table.caption, *notes]))}}}",
            r"\smallskip",
            f"\\begin{{tabular}}{{@{{}}{'l' * len(table.header)}@{{}}}}",
            *(r"\toprule", rows[0], r"\midrule", *rows[1:], r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _markdown(value: object) -> str:
    return re.sub(r"[\\`*_\[\]|#&~$>]|<(?! )", r"\\\g<0>", " ".join(str(value).split()))


def _latex(value: object) -> str:
    text = "".join(_LATEX_SIGNS.get(sign, sign) for sign in " ".join(str(value).split()))
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", text)


def _latex_cell(value: object) -> str:
    """The interval goes below its mean and deviation, so that four metrics fit across a page."""
    if parts := re.fullmatch(r"(\S+ ± \S+) (\(.*\))", str(value)):
        return f"\\begin{{tabular}}[t]{{@{{}}l@{{}}}}{_latex(parts[1])}\\\\{_latex(parts[2])}\\end{{tabular}}"
    return _latex(value)
