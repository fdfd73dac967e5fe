import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenants.errors import Refusal
from tenants.formats.documents import MAX_DEPTH, read_document, write_document

MIB = 2**20
TEXT = "tenants:\n- name: vision\n  description: Café\n"
DATA = {"tenants": [{"name": "vision", "description": "Café"}]}

texts = st.text(st.characters(codec="utf-8"), max_size=20)
trees = st.recursive(texts | st.none(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=10)
documents = st.dictionaries(texts, trees, max_size=4)


def read(content):
    return read_document(content if isinstance(content, bytes) else content.encode(), max_bytes=MIB)


def refusal(content):
    with pytest.raises(Refusal) as caught:
        read(content)
    return caught.value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_is_read_as_any_editor_saves_it(encoding, newline):
    assert read(TEXT.replace("\n", newline).encode(encoding)).data == DATA


def test_json_may_be_indented_with_tabs():
    assert read(json.dumps(DATA, indent="\t")).data == DATA


def test_json_may_escape_an_emoji_as_a_pair():
    assert read(r'{"a": "go \ud83d\ude80", "b": "\\ud83d"}').data == {"a": "go 🚀", "b": r"\ud83d"}


def test_values_stay_as_they_were_typed():
    assert read("{a: 010, b: no, c: 3e-4, d: 1:30:00, e: null}").data == {
        "a": "010",
        "b": "no",
        "c": "3e-4",
        "d": "1:30:00",
        "e": None,
    }


def test_a_value_knows_its_line_and_a_missing_one_that_of_its_entry():
    document = read(TEXT)
    assert document.line_of("tenants.0.description") == 3
    assert document.line_of("tenants.0.parent") == 2


def test_own_keys_win_over_merged_ones():
    assert read("base: &base {a: x, b: x}\nmine: {<<: *base, b: y}").data["mine"] == {"a": "x", "b": "y"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("# only a comment\n", "empty"),
        ("a: 1\nb: 2\na: 3\n", "Line 3: 'a' is repeated; it is first on line 1"),
        ("a: 1\n---\nb: 2\n", "Line 3: a second document"),
        ("a:\n\tb: 1\n", "Indent with spaces"),
        ("a:\xa01\nb: 2\n", "no-break spaces"),
        ("```yaml\na: 1\n```\n", "Remove the ``` lines"),
        ('// The platform\n{\n"a": 1}', "Comments begin with #"),
        ("a: [1, 2\nb: 3\n", "Line 2"),
        ("a: *nowhere\n", "Line 1"),
        ("[a]: 1\n", "a key must be plain text"),
        ("a: \x07\n", "not YAML or JSON"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a text file"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(content, cause):
    assert cause in refusal(content).detail


def test_size_is_limited():
    assert refusal("a: " + "x" * MIB).detail == "The file is larger than the limit of 1 MiB."


def test_depth_is_limited():
    assert read("[" * MAX_DEPTH + "]" * MAX_DEPTH).data
    assert refusal("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1)).code == "too_deep"
    assert refusal("[" * 500_000).code == "too_deep"


def test_aliases_count_as_expanded():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 12)]
    assert refusal("\n".join([f"l0: &l0 {'x' * 100}", *levels])).code == "too_large"
    assert refusal("a: &a [*a]").code == "too_deep"


@given(documents)
def test_what_is_written_is_read_back(data):
    assert read(write_document(data)).data == data


@given(documents)
def test_json_is_read_as_json_would_read_it(data):
    assert read(json.dumps(data)).data == data
