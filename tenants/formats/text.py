"""Decodes files as editors and spreadsheets save them."""

from math import inf

from charset_normalizer import from_bytes

ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32"]  # in order of preference


def decode(content: bytes) -> str:
    """Returns a file's text with LF line endings. Raises ValueError if the file is not text.

    A byte order mark decides the encoding, or else the first of `ENCODINGS` that fits. The library's own ranking is not
    used, because it takes some short UTF-8 files for Windows-1252.
    """
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: (not match.bom, ENCODINGS.index(match.encoding)), default=None)
    if match is None or "\0" in (text := str(match)):
        raise ValueError("This is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
