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

# The mathematics that a label may hold. Its commands only set symbols, and need no package. @ is a group in braces.
_MORE_SYMBOLS = (
    """varepsilon varphi vartheta times cdot mp ast prime dagger rightarrow leftarrow ge le neq approx sim"""
)
_SYMBOL = rf"\\(?:{'|'.join([*_MATHS_COMMANDS.values(), *_MORE_SYMBOLS.split()])})(?![A-Za-z])"
_ARGUMENT = rf"(?:[A-Za-z0-9+\-*/=<>()\[\]|.,:;!@]|{_SYMBOL})"
_DECORATION = r"\\(?:bar|overline|tilde|widetilde|hat|vec|mathrm|mathbf|mathit|mathcal|sqrt)"
_ATOM = rf"(?:{_ARGUMENT}|{_DECORATION}(?:@| [A-Za-z])|\\frac@@|\\(?:ln|log|sin|cos|tan|sum)(?![A-Za-z])|\\[,; ])"
_SCRIPTS = rf"'*(?:_{_ARGUMENT}(?:\^{_ARGUMENT})?|\^{_ARGUMENT}(?:_{_ARGUMENT})?)?"
_FLAT_MATHS = rf"{_SCRIPTS} *(?:{_ATOM}{_SCRIPTS} *)*"  # slow to compile, so that waits for its first use
_INNERMOST_GROUP = re.compile(r"\{([^{}]*)\}")
_DECORATED_SCRIPT = re.compile(rf"([_^])({_DECORATION}\{{[^{{}}]*\}})")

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


def label_for_latex(label: str) -> str:
    """With its mathematics between dollar signs. If any of that is more than symbols, the whole label stays text."""
    pieces = _one_line(label).split("$")
    # Mathtext takes m_\tilde{g}, where LaTeX needs m_{\tilde{g}}.
    pieces[1::2] = [_DECORATED_SCRIPT.sub(r"\1{\2}", maths) for maths in pieces[1::2]]
    if len(pieces) % 2 == 0 or not all(map(_is_only_symbols, pieces[1::2])):
        return for_latex(label)
    return "".join(f"${piece}$" if index % 2 else for_latex(piece) for index, piece in enumerate(pieces))


def _is_only_symbols(maths: str) -> bool:
    if not maths or "@" in maths:
        return False
    while group := _INNERMOST_GROUP.search(maths):
        if not re.fullmatch(_FLAT_MATHS, group[1]):
            return False
        maths = f"{maths[: group.start()]}@{maths[group.end() :]}"
    return bool(re.fullmatch(_FLAT_MATHS, maths))


def for_spreadsheet(text: str) -> str:
    text = _one_line(text)
    if text.lstrip().startswith(_STARTS_OF_A_FORMULA) and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text
