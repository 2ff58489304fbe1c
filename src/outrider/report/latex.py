"""A table as LaTeX, for the package booktabs."""

import textwrap
import unicodedata

from outrider.report.tables import Table

HEADER_WIDTH = 14
SYMBOLS = {
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "µ": r"$\mu$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "−": "$-$",
    "·": r"$\cdot$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    **{character: "\\" + character for character in "&%$#_{}"},
}


def tabular(table: Table) -> str:
    """With no float around it, so that the paper gives the caption. The notes go underneath."""
    width = len(table.header)
    alignments = "l" + "r" * (width - 1)
    lines = [
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        _row(list(map(_heading, table.header, alignments, strict=True))),
        r"\midrule",
        *(_row(list(map(_escaped, cells))) for cells in table.text),
        r"\bottomrule",
        *(
            _row([rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_escaped(note)}}}"])
            for note in table.notes
        ),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading(text: str, alignment: str) -> str:
    lines = [_escaped(line) for line in textwrap.wrap(text, HEADER_WIDTH, break_long_words=False)]
    stacked = r" \\ ".join(lines)
    return (
        rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{stacked}\end{{tabular}}"
        if lines[1:]
        else stacked
    )


def _escaped(text: str) -> str:
    escaped = "".join(map(_in_latex, " ".join(text.split())))
    # A bracket or star that begins a line would be read as part of the break before it.
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


def _in_latex(character: str) -> str:
    name = unicodedata.name(character, "")
    if name.startswith("GREEK SMALL LETTER ") and len(name.split()) == 4 and character != "ο":
        return f"$\\{name.split()[-1].lower().replace('lamda', 'lambda')}$"
    return SYMBOLS.get(character, character)
