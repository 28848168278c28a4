"""Keeping text as text in LaTeX and in spreadsheets."""

import re

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau upsilon "
    "phi chi psi omega"
)
_SYMBOLS = {
    **{chr(0x3B1 + index): name for index, name in enumerate(_GREEK.split()) if name != "-"},
    **dict(zip("ΓΔΘΛΞΠΣΥΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split(), strict=True)),  # noqa: SIM905
    **{"±": "pm", "→": "to", "≤": "leq", "≥": "geq", "∞": "infty", "\N{SCRIPT SMALL L}": "ell"},
}
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        # After the end of a row these would be its arguments.
        **{character: f"{{{character}}}" for character in "[*"},
        **{character: f"$\\{name}$" for character, name in _SYMBOLS.items()},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)
_NUMBER = re.compile(r"[+-](\d+\.?\d*(e[+-]?\d+)?%?)?")


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(_LATEX))


def for_spreadsheet(text: str) -> str:
    text = _one_line(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(text) else text
