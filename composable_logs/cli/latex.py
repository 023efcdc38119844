"""Text, numbers and rows as LaTeX sets them with no package but booktabs."""

import re
from collections.abc import Sequence
from itertools import groupby

_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[+-]\d+)?|inf)")
_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩϵµℓ≤≥≈≠∞→↑↓"
_COMMANDS = (
    r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi "
    r"\pi \rho \sigma \tau \upsilon \phi \chi \psi \omega \Gamma \Delta \Theta \Lambda \Xi \Pi "
    r"\Sigma \Phi \Psi \Omega \epsilon \mu \ell \leq \geq \approx \neq \infty \rightarrow "
    r"\uparrow \downarrow"
)
_SPELLINGS = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    **{special: f"{{{special}}}" for special in "[]*`"},  # `\\` takes a [ or * as its own
    **{c: rf"\ensuremath{{{math}}}" for c, math in zip(_SYMBOLS, _COMMANDS.split(), strict=True)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def text(plain: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_SPELLINGS.get(c, c) for c in plain))


def numbers(plain: str, *, bold: bool = False) -> str:
    """A number, or one with its interval."""
    found = _NUMBER.sub(lambda number: _number(number[0]), plain)
    found = found.replace("±", r"\pm").replace(" [", r"\;[").replace("nan", r"\mathrm{nan}")
    return rf"$\mathbf{{{found}}}$" if bold else f"${found}$"


def _number(plain: str) -> str:
    number, _, exponent = plain.partition("e")
    return number.replace("inf", r"\infty") + (rf"\times10^{{{int(exponent)}}}" if exponent else "")


def row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def spanning(headings: Sequence[str]) -> list[str]:
    """A row in which neighbours with the same heading share it, and the rules below that."""
    cells, rules, start = [], [], 1
    for heading, same in groupby(headings):
        count = len(list(same))
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{{text(heading)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + count - 1}}}"] * bool(heading)
        start += count
    return [row(cells), " ".join(rules)]
