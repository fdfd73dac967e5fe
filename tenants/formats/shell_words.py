"""Splits a command into words as `shlex.split` does, but in linear time: `shlex` is quadratic in a word's length."""

import re

PIECE = re.compile(
    r"""(?P<gap>[ \t\r\n]+)|(?P<bare>[^ \t\r\n'"\\]+)|\\(?P<escaped>.)"""
    r"""|'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]+|\\.)*+)"|(?P<open>.)""",
    re.DOTALL,
)


def split_words(text: str) -> list[str]:
    """Returns the words of a command. Raises ValueError if a quote or an escape is left open."""
    words: list[list[str]] = [[]]
    for piece in PIECE.finditer(text):
        match piece.lastgroup:
            case "gap":
                words.append([])
            case "double":
                words[-1].append(re.sub(r'\\(["\\])', r"\1", piece["double"]))
            case "open":
                raise ValueError("No escaped character" if piece[0] == "\\" else "No closing quotation")
            case kind:
                words[-1].append(piece[kind or 0])
    return ["".join(word) for word in words if word]
