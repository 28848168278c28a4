"""Keeping text as text in LaTeX and in spreadsheets."""

import re

# fmt: off
_SMALL_GREEK = (
    "alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu", "nu", "xi",
    "pi", "rho", "varsigma", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega",
)
# fmt: on
_CAPITAL_GREEK = ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega")
_MATHS_COMMANDS = {"±": "pm", "→": "to", "≤": "leq", "≥": "geq", "∞": "infty", "\N{SCRIPT SMALL L}": "ell"}
_MATHS_COMMANDS.update(zip("αβγδεζηθικλμνξπρςστυφχψω", _SMALL_GREEK, strict=True))
_MATHS_COMMANDS.update(zip("ΓΔΘΛΞΠΣΥΦΨΩ", _CAPITAL_GREEK, strict=True))
_TEXT_COMMANDS = {
    "\\": "textbackslash",
    "^": "textasciicircum",
    "~": "textasciitilde",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "`": "textasciigrave",
}
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*(e[+-]?\d+)?%?)?")
_STARTS_OF_A_FORMULA = ("=", "+", "-", "@")


def _latex_translation() -> dict[int, str]:
    replacements = {}
    for character in "#$%&_{}":
        replacements[character] = "\\" + character
    for character in "[*":  # after the end of a row these would be its arguments
        replacements[character] = "{" + character + "}"
    for character, command in _MATHS_COMMANDS.items():
        replacements[character] = "$\\" + command + "$"
    for character, command in _TEXT_COMMANDS.items():
        replacements[character] = "\\" + command + "{}"
    return str.maketrans(replacements)


_LATEX = _latex_translation()


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def for_latex(text: str) -> str:
    escaped = _one_line(text).translate(_LATEX)
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def for_spreadsheet(text: str) -> str:
    text = _one_line(text)
    if text.lstrip().startswith(_STARTS_OF_A_FORMULA) and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text
