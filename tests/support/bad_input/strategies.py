"""Hypothesis strategies for nearly valid input, since wholly random input only reaches a parser's first check."""

from copy import deepcopy

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

ODD_TEXT = (
    *("", " ", "\t", "\n", "\r", "\0", "\x85", "\xa0", "\u2028", "\ufeff", "é", "İ", "٣", "²", "🚀"),
    *"\"'\\[]{}:,;#@?%$&*!|=/.+-",
    *("0", "-1", "1e999", "nan", "9" * 30, "9" * 5000, "x" * 300, "null", "<<", "$(A)", "%00", "://"),
)
odd_text = st.sampled_from(ODD_TEXT)
odd_values = st.recursive(
    odd_text | st.sampled_from([None, True, 0, -1, 2**70, 1.5, 1e308]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(odd_text, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def mutated_text(draw, *samples):
    """Draws one of the samples, with up to three spans replaced."""
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(odd_text) + text[start + draw(st.integers(0, 4)) :]
    return text


@st.composite
def mutated_document(draw, sample):
    """Draws the sample document, with one value at any depth replaced or removed."""
    document = deepcopy(sample)
    places = list(_places(document))
    holder, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 4)):
        holder[key] = draw(odd_values)
    else:
        del holder[key]
    return document


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
