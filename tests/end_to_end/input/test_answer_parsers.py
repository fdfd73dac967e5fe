"""Property tests of what parses other programs' output: Prometheus, an identity provider, ConfigMaps and kubelets."""

import json
from contextlib import suppress
from unittest.mock import patch

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from scheduling.clusters.base import WorkerLog
from scheduling.clusters.capabilities import PartitioningError
from scheduling.clusters.kubernetes.doctor import settings_files
from scheduling.clusters.kubernetes.doctor.versions import check_version, get_image_tag
from scheduling.clusters.kubernetes.observe.logs import _with_lines
from scheduling.clusters.kubernetes.partitioning.gpu_operator import read_mig_configs
from scheduling.clusters.telemetry.dcgm import read_dcgm
from scheduling.clusters.telemetry.prometheus import Prometheus
from scheduling.clusters.telemetry.readings import TelemetryUnavailable
from scheduling.manifests.partitioning import MIG_FILE
from tenants.errors import Refusal
from tenants.signin.claims import read_identity
from tests.support.bad_input.strategies import mutated_document, mutated_text
from tests.support.http_servers import gauge, matrix

GAUGES = [gauge("DEV_GPU_UTIL", [0, 90], "a", 0), gauge("DEV_XID_ERRORS", 79, "a", 0), gauge("DEV_FB_USED", 9, "a", 0)]
CLAIMS = {"sub": "1", "preferred_username": "ada", "email": "a@example.com", "groups": ["a"], "_claim_names": {"b": 1}}
SETTINGS = "mig-configs: {all: [{devices: all}]}\nresources: {exclude: [cpu], since: 2026-01-01, on: !!bool yes}\n"


@given(mutated_document(json.loads(matrix(GAUGES)[1])))
def test_any_prometheus_response_gives_valid_readings_or_is_refused(answer):
    with patch.object(Prometheus, "_get", return_value=(200, json.dumps(answer))), suppress(TelemetryUnavailable):
        sample = read_dcgm(Prometheus("unused"))
        assert all(0 <= one.busy <= one.peak <= 1 and "\0" not in one.gpu for one in sample.readings)


@pytest.mark.parametrize("left_out", ["", "groups"])
@given(mutated_document(CLAIMS))
def test_any_claims_are_refused_or_printable(left_out, claims):
    with suppress(Refusal):
        identity = read_identity({name: value for name, value in claims.items() if name != left_out}, {})
        assert identity.name
        assert "".join([identity.subject, identity.name, identity.email, *identity.groups]).isprintable()


@given(mutated_text(SETTINGS) | mutated_document({"mig-configs": {}, "resources": {"exclude": ["a"]}}).map(yaml.dump))
def test_a_config_map_is_parsed_or_reported_as_unreadable(text):
    with suppress(settings_files.UnreadableSettings):
        assert all(
            isinstance(item, str)
            for item in settings_files.get_items(settings_files.parse_settings(text), "resources.exclude", str)
        )
    with suppress(PartitioningError):
        assert all(isinstance(name, str) for name in read_mig_configs({"data": {MIG_FILE: text}}))


@pytest.mark.parametrize("text", ["- " * 2000, "a: !!bool maybe", "a: !!timestamp soon", "a: 2026-13-45"], ids=len)
def test_a_config_map_that_breaks_pyyaml_is_reported_as_unreadable(text):
    with pytest.raises(settings_files.UnreadableSettings):
        settings_files.parse_settings(text)
    with pytest.raises(PartitioningError):
        read_mig_configs({"data": {MIG_FILE: text}})


@given(mutated_text("registry.example.com:5000/kueue:v0.19.2@sha256:ab"))
def test_only_a_tested_kueue_version_passes_the_check(image):
    assert check_version("Kueue", get_image_tag(image)).level != "ok" or "0.19" in image


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n")), max_size=5))
def test_reading_a_log_strips_only_its_timestamps(lines):
    stamped = "".join(f"2026-03-02T09:30:0{number}.123456789Z {line}\n" for number, line in enumerate(lines))
    assert _with_lines(WorkerLog("pod", 0, ""), stamped).text == "".join(f"{line}\n" for line in lines)
