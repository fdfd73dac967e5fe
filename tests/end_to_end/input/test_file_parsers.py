"""Property tests of the parsers of files and request bodies. tests/tenants/formats has those of units."""

import csv
import io
import json
import shlex
from contextlib import suppress
from dataclasses import astuple

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduling.actions.jobs.drafts import draft_job
from scheduling.simulator.csv_files import TraceError, read_table, write_records
from scheduling.simulator.trace import TraceGrant
from scheduling.simulator.trace_files import read_trace
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.api.parsers import BoundedJSONParser
from tenants.errors import Refusal
from tenants.formats.documents import read_document
from tenants.formats.shell_words import split_words
from tenants.formats.text import decode
from tests.support.bad_input.strategies import mutated_document, mutated_text, odd_values, reusing_fixtures
from tests.support.cli import DOCUMENTED, MANIFEST
from tests.support.controlplane.operator_jobs import operator_job
from tests.support.controlplane.operators import OPERATOR_PLURALS
from tests.support.world import PLATFORM, SAVES_ON_NOTICE

lines = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\x1a\ufeff")), max_size=4)
ANCHORED = "a: &a {x: [p, q], y: &s r}\nb: {<<: *a, y: t}\nc: [*s, *a]\nd: |\n  text\ne: {<<: [{z: u}, *a]}\n"
TRACE = {
    "jobs": "job,tenant,tier,submit_s,duration_s,workers,gpus_per_worker,movable\nj,t,training,0,600.5,1,8,1\n",
    "tenants": "tenant;guaranteed_gpus;weight;parent\nt;8;1,5;d\n",
    "nodes": 'node,gpu_model,gpus,block,rack\n"n",H100,8,b,r\n',
}


def document(text):
    return read_document(text.encode(), max_bytes=2**20).data


@given(lines, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.sampled_from(["\n", "\r\n", "\r"]))
def test_text_is_the_same_in_any_encoding_and_with_any_line_ending(lines, encoding, ending):
    assert decode(ending.join(lines).encode(encoding)) == "\n".join(lines)


@given(st.text("ab \t\n'\"\\$#é"))
def test_words_are_split_as_shlex_splits_them(text):
    def outcome(split):
        try:
            return split(text)
        except ValueError:
            return None

    assert outcome(split_words) == outcome(shlex.split)


@given(st.binary(max_size=40) | mutated_text(ANCHORED, json.dumps(PLATFORM)).map(str.encode))
def test_any_file_is_refused_or_is_plain_data(content):
    with suppress(Refusal):
        data = read_document(content, max_bytes=2**20).data
        assert json.loads(json.dumps(data)) == data


@st.composite
def sharing(draw):
    """Draws data in which objects recur, so that the YAML dumper writes anchors and aliases."""
    made = [["p"], {"q": "r"}]
    for _ in range(draw(st.integers(1, 5))):
        parts = [made[index] for index in draw(st.lists(st.integers(0, len(made) - 1), min_size=1, max_size=3))]
        made.append(parts if draw(st.booleans()) else dict(zip("abc", parts, strict=False)))
    return made


@given(sharing())
def test_aliases_mean_what_they_do_to_pyyaml(data):
    assert document(yaml.safe_dump(data)) == data


def test_merge_keys_mean_what_they_do_to_pyyaml():
    assert document(ANCHORED) == yaml.safe_load(ANCHORED)


@given(
    mutated_text(json.dumps({"a": ["b", 1.5, {"c": "\U0001f680"}]})) | odd_values.map(lambda v: json.dumps({"a": v}))
)
def test_a_body_is_refused_or_is_json_that_a_database_can_hold(text):
    with suppress(Refusal):
        data = BoundedJSONParser().parse(io.BytesIO(text.encode()))
        assert data == json.loads(text.encode())
        assert b"\\u0000" not in json.dumps(data, allow_nan=False, ensure_ascii=False).encode()


MANIFESTS = [yaml.safe_load(MANIFEST), *map(operator_job, OPERATOR_PLURALS)]


@reusing_fixtures
@given(st.sampled_from(MANIFESTS).flatmap(mutated_document).map(json.dumps) | mutated_text(MANIFEST))
def test_a_manifest_is_read_or_refused(world, text):
    with suppress(Refusal):
        assert draft_job({"manifest": text}, actor=world.actor("member")).pod_sets()


@reusing_fixtures
@given(
    mutated_document(
        document(DOCUMENTED) | SAVES_ON_NOTICE | {"pool": ["h100"], "secrets": [{"name": "a", "key": "B"}]}
    )
)
def test_a_job_is_refused_or_asks_for_at_least_one_gpu(world, values):
    with suppress(Refusal):
        assert draft_job(values, actor=world.actor("member")).total_gpus >= 1


@settings(reusing_fixtures, max_examples=60)
@given(mutated_document(PLATFORM))
def test_a_platform_file_is_refused_or_makes_changes(db, values):
    with suppress(Refusal):
        assert apply_platform(document(json.dumps(values)), actor=COMMAND_LINE, dry_run=True)


names = st.text(st.characters(codec="utf-8", exclude_categories=["C", "Z"]) | st.sampled_from("=+-@'\",;"), min_size=1)
seconds = st.integers(0, 10**12).map(lambda thousandths: thousandths / 1000)
grants = st.lists(st.builds(TraceGrant, names, st.integers(0, 10**6), seconds, st.none() | seconds), min_size=1)


@reusing_fixtures
@given(grants)
def test_a_table_is_read_back_and_holds_no_formula(tmp_path, rows):
    write_records(path := tmp_path / "grants.csv", TraceGrant, rows)
    assert read_table(path, TraceGrant, 1000).rows == rows
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(path.read_text())) for cell in row)


@reusing_fixtures
@given(st.integers(0, 10**9), st.sampled_from([(",", ",", "."), (";", ".", ","), ("\t", " ", ","), (";", "’", ".")]))
def test_a_number_means_the_same_as_any_country_writes_it(tmp_path, hundredths, country):
    delimiter, grouping, mark = country
    written = f"{hundredths / 100:,.2f}".translate({ord(","): grouping, ord("."): mark})
    rows = [["tenant", "guaranteed_gpus", "start_s"], ["t", "1", f'"{written}"']]
    (path := tmp_path / "grants.csv").write_text("\n".join(map(delimiter.join, rows)))
    assert astuple(read_table(path, TraceGrant, 10).rows[0])[:3] == ("t", 1, hundredths / 100)


@pytest.mark.parametrize("damaged", TRACE)
@reusing_fixtures
@given(st.data())
def test_a_damaged_trace_is_read_or_refused_with_the_files_name(tmp_path, damaged, data):
    for name, text in (TRACE | {damaged: data.draw(mutated_text(TRACE[damaged]))}).items():
        (tmp_path / f"{name}.csv").write_text(text)
    try:
        outcome = read_trace(tmp_path)
    except TraceError as fault:
        outcome = fault
    assert ".csv" in str(outcome) if isinstance(outcome, TraceError) else outcome.jobs[0].gpus >= 1
