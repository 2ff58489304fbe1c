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
    "→": r"$\rightarrow$",
    "←": r"$\leftarrow$",
    "√": r"$\surd$",
    "∞": r"$\infty$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "—": "---",
    "’": "'",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    **{character: "\\" + character for character in "&%$#_{}"},
}
# The letters that LaTeX has names for, and its commands for Unicode's combining accents.
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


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
    if character in SYMBOLS or character.isascii():
        return SYMBOLS.get(character, character if character.isprintable() else "")
    if character in GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name if character.islower() else name.title()}$"
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(accents) == 1 and accents[0] in ACCENTS:
        return f"\\{ACCENTS[accents[0]]}{{{letter}}}"
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop at it, so it gets the code point.
    return rf"\ifdefined\Umathchar {character}\else[U+{ord(character):04X}]\fi{{}}"
