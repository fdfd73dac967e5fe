"""Finds the values that look like credentials, by their name or their shape, and masks them."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

HIDDEN = "<hidden-credential>"
MIN_KNOWN_LENGTH, MAX_KNOWN_VALUES = 6, 200  # of the values that are also masked wherever else they occur

Span = tuple[int, int]
Path = tuple[str | int, ...]

# Words in a name that suggest a credential, from the strongest to the weakest.
CERTAIN = re.compile(r"\w*(password|passwd|passphrase|secret|credentials?|creds|(api|access|secret|private)key)")
LIKELY = re.compile(r"\w*token|auth|authorization|bearer|cookie|jwt|pass|pat|pwd?")
POSSIBLE = re.compile(r"keys?|tokens|secrets|passwords|sig|signature|dsn")
KINDS_OF_KEY = re.compile(r"api|access|account|app|client|deploy|encryption|license|master|private|signing|ssh")
# Pairs of words that are no credential, such as EOS_TOKEN, FORWARD_PASS and CACHE_KEY. But CACHE_PASSWORD is one.
HARMLESS_PAIRS = re.compile(
    r"(bos|eos|eot|pad|unk|sep|cls|mask|start|stop|end|special|image|placeholder|initializer|class) tokens?"
    r"|(forward|backward|single|first|second|n) pass"
    r"|(pub|public|cache|s|object|dataset|sort|partition|topology|label|metric|idempotency) keys?"
    r"|pull secrets?|(max|min|num|per|no|use) \w+"
)
# Last words of a name that only describes a credential, such as TOKEN_FILE and SECRET_NAME.
METADATA_WORDS = re.compile(
    r"name|file|path|dir|url|uri|endpoint|host|port|user|username|ref|type|mode|method|provider|prefix|field|column"
    r"|len|length|limit|count|size|budget|ttl|timeout|ids?"
)

# Values that are no credential under any name: a switch, a variable, a file, a model's special token.
HARMLESS = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|auto|basic|bearer|[01|>]?)"
    r"|\$+([A-Z_][A-Z0-9_]*|\{\w+(:?-|:?\?[^}]*+)?\}?|\(.*)|\{\{.*|os\.(environ|getenv).*"
    r"|[~.]?(/[a-z0-9_.-]+)++|[~.]?/[\w./-]*\.[a-z]{2,5}|</?[\w|-]+>|\[[A-Z]+\]"
)
NUMBER = re.compile(r"-?\d{1,7}(\.\d+)?(e-?\d+|[a-zA-Z]{1,2})?")

# Each alternative has one group: the credential.
SHAPES = re.compile(
    r"""
      ://[^\s/:@]*+:([^\s/]+)@                                  # a URL's password
    | ://([\w-]{20,}+)@                                         # or a token in place of its user
    | (-----BEGIN[ A-Z]{0,20}PRIVATE\ KEY(?s:.*?)(?:-----END[ A-Z]+-----|\Z))
    | hooks\.slack\.com/\w+/([\w/]++) | /api/webhooks/([\w/-]++)
    | (?<![\w-])(?:
        (?:Bearer|Basic|[Tt]oken|password)[ ]++(?=[\w.~+/=-]{0,64}[\d=])([\w.~+/=-]{8,}+)
      | (?:-u|--user)[ =]["']?[\w.@-]++:(?!\d+\b)([^\s"']++)    # curl
      | login[ ]++([0-9a-f]{32,}+)                              # wandb
      | (?:login|sshpass|mysql)\b[^\n;&|]{0,200}?[ ]-p[ ]?["']?([^\s"']++)
      | ( (?:hf|api_org|gh[pousr]|npm|gsk|r8|whsec|[sr]k_(?:live|test))_[A-Za-z0-9]{16,}+[\w+/=-]*+
        | (?:github_pat_|dckr_pat_|wandb_v1_|glpat-|nvapi-|xox[a-z]-|pypi-AgE|ya29\.|hvs\.|AIza)[\w.-]{16,}+
        | sk-(?=[\w-]{0,64}[\dA-Z])[\w-]{20,}+
        | fw_[0-9a-f]{12}_[0-9a-f]{16,}+
        | (?:AKIA|ASIA)[A-Z0-9]{16}
        | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+                    # a JSON Web Token
      )
    )
    """,
    re.VERBOSE,
)
# NAME=, NAME:, "NAME": or --name, and then its value. Not a shell's ${NAME:-} or ${NAME:?why}.
NAMED = re.compile(
    r"""(?<![\w.-])(?:([\w.-]++)\\?["']?\]?[ \t]*+(?!:-\}|:\?)[=:](?![=:/]/)[ \t]*+|(--[\w.-]++)[ \t]++(?!-))"""
)
VALUE = re.compile(r"""\\?"([^"\n]*?)\\?"|'([^'\n]*+)'|([^\s"'`&;]*[^\s"'`&;,)}\\])""")
FLAG = re.compile(r"(--?[\w.-]+)(=|\Z)")
# Known values are not masked in these fields. With POSTGRES_PASSWORD=postgres, a masked image name would reveal it.
IDENTIFIER_FIELDS = ("name", "image", "kind", "apiVersion")


def is_credential(name: str, value: str) -> bool:
    """Whether a setting with this name and value looks like a credential.

    The surer the name, the less the value counts.
    """
    if not (confidence := _name_confidence(name)) or HARMLESS.fullmatch(value):
        return False
    if confidence is CERTAIN or NUMBER.fullmatch(value):
        return confidence is CERTAIN
    looks_random = len(value) >= (8 if re.search(r"\d", value) else 20) and re.search("[A-Za-z]", value) is not None
    return confidence is LIKELY or looks_random


@lru_cache(maxsize=4096)
def _name_confidence(name: str) -> re.Pattern[str] | None:
    """Returns CERTAIN, LIKELY or POSSIBLE, by how strongly a name suggests a credential, or else None."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[-100:])]
    if words[-2:] in (["secret", "id"], ["key", "id"]):
        words.pop()
    if not words or METADATA_WORDS.fullmatch(words[-1]):
        return None
    found = None
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False), start=1):
        if HARMLESS_PAIRS.fullmatch(f"{before} {word}"):
            continue
        if CERTAIN.fullmatch(word) or (word in ("pass", "pwd", "pw") and before and index == len(words)):
            return CERTAIN
        if index == len(words) and (LIKELY.fullmatch(word) or (word == "key" and KINDS_OF_KEY.fullmatch(before))):
            return LIKELY
        if LIKELY.fullmatch(word) or POSSIBLE.fullmatch(word):
            found = POSSIBLE
    return found


def _find_in_text(text: str) -> Iterator[Span]:
    """Yields the spans of the credentials in a command, a script, a file of settings or a log."""
    for found in SHAPES.finditer(text):
        if not HARMLESS.fullmatch(found[found.lastindex or 0]):
            yield found.span(found.lastindex or 0)
    variable, read_to = "", 0
    for named in NAMED.finditer(text):
        name = named[1] or named[2]
        name = variable if name == "value" else name  # as Kubernetes writes a variable
        if named.start() < read_to or not (name == "name" or _name_confidence(name)):
            continue
        if value := VALUE.match(text, named.end()):
            group, read_to = value.lastindex or 0, value.end()
            variable = value[group] if name == "name" else ""
            if is_credential(name, value[group]):
                yield value.span(group)


def _find_in_value(text: str, name: str, before: str) -> list[Span]:
    """Returns the spans of the credentials in one value. `before` is the words of a command that lead up to it."""
    if is_credential(name, text):
        return [(0, len(text))]
    if (flag := FLAG.match(text)) and is_credential(flag[1], text[flag.end() :]):
        return [(flag.end(), len(text))]
    shift = len(before)
    return [(max(0, start - shift), end - shift) for start, end in _find_in_text(before + text) if end > shift]


def _map_scalars(
    value: Any, change: Callable[[str, Path, str, str], Any], path: Path = (), name: str = "", before: str = ""
) -> Any:
    """Returns a document with `change(text, path, name, before)` in place of each text or number that it alters."""
    if isinstance(value, Mapping):
        names = {"value": str(value.get("name", "")), "key": ""}  # Kubernetes' `key` is that of a label or a Secret
        return {
            key: _map_scalars(inner, change, (*path, key), names.get(key, str(key))) for key, inner in value.items()
        }
    if isinstance(value, list):
        items = []
        for index, item in enumerate(value):
            words = [word[:40] for word in value[max(0, index - 5) : index] if isinstance(word, str)]
            is_flags_value = words and FLAG.fullmatch(words[-1]) and not str(item).startswith("-")
            own = words[-1] if is_flags_value else ""
            items.append(_map_scalars(item, change, (*path, index), own, "".join(f"{word} " for word in words)))
        return items
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return value if (changed := change(str(value), path, name, before)) == str(value) else changed
    return value


def _replaced(text: str, spans: list[Span], start: int = 0) -> str:
    """Returns the text from `start` on, with the mask in place of each span."""
    parts: list[str] = []
    for begin, end in sorted(spans):
        if end > start:
            parts += [text[start:begin], HIDDEN] if begin >= start or not parts else []
            start = end
    return "".join([*parts, text[start:]])


class Mask:
    """Masks the credentials of some documents: in those documents, and in any other text that repeats one."""

    def __init__(self, *sources: Any) -> None:
        self._spans = lru_cache(maxsize=None)(_find_in_value)
        self.names: dict[str, None] = {}  # of the variables, flags or fields that hold one
        values: dict[str, None] = {}

        def collect(text: str, path: Path, name: str, before: str) -> str:
            for start, end in self._spans(text, name, before):
                self.names[name or next((step for step in reversed(path) if isinstance(step, str)), "")] = None
                value = text[start:end]
                lines = [line.strip() for line in value.splitlines() if len(line) >= 2 * MIN_KNOWN_LENGTH]
                values.update(dict.fromkeys([value, value.replace("$$", "$"), *lines]))  # Kubernetes reads $$ as $
            return text

        for source in sources:
            _map_scalars(source, collect)
        self._known_values = list(
            islice((value for value in values if len(value) >= MIN_KNOWN_LENGTH), MAX_KNOWN_VALUES)
        )

    def document(self, document: Any) -> Any:
        """Returns a copy of a document with its credentials masked."""

        def mask(text: str, path: Path, name: str, before: str) -> str:
            repeats = [] if path and path[-1] in IDENTIFIER_FIELDS else self._find_known(text)
            return _replaced(text, self._spans(text, name, before) + repeats)

        return _map_scalars(document, mask)

    def text(self, text: str, start: int = 0) -> str:
        """Returns the masked text from `start` on. All of it is searched, as a credential may begin before that."""
        return _replaced(text, [*_find_in_text(text), *self._find_known(text), *self._find_truncated(text)], start)

    def _find_known(self, text: str) -> list[Span]:
        spans = []
        for value in self._known_values:
            end = 0
            while (start := text.find(value, end)) >= 0:
                spans.append((start, end := start + len(value)))
        return spans

    def _find_truncated(self, text: str) -> Iterator[Span]:
        """Yields the span of a partial credential at either end, since a log is cut to size and read while it grows."""
        for value in self._known_values:
            if (at := value.rfind(text[:MIN_KNOWN_LENGTH])) > 0 and text.startswith(value[at:]):
                yield 0, len(value) - at
            if (at := text.rfind(value[:MIN_KNOWN_LENGTH], -len(value))) >= 0 and value.startswith(text[at:]):
                yield at, len(text)


class NoMask(Mask):
    """A mask that hides nothing, for whoever may see the credentials."""

    def document(self, document: Any) -> Any:
        return document

    def text(self, text: str, start: int = 0) -> str:
        return text[start:]


def masked(document: Any) -> Any:
    """Returns a copy of a document with its own credentials masked."""
    return Mask(document).document(document)


def find_masked_paths(document: Any) -> list[Path]:
    """Returns the paths at which a document has the mask in place of a value."""
    found = []

    def note(text: str, path: Path, name: str, before: str) -> str:
        if HIDDEN in text:
            found.append(path)
        return text

    if HIDDEN in str(document):  # much quicker than walking the document, and every submission is checked
        _map_scalars(document, note)
    return found
