"""Schemathesis against the schema, in this process. FAIRWAY_TEST_FUZZ=50 tries that many examples of each kind."""

import os
import socket

import pytest
import schemathesis
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support.api_client import Api
from tests.support.routes import BODIES, MATRIX, create_route_objects

EXAMPLES = int(os.environ.get("FAIRWAY_TEST_FUZZ", "0"))
MOST_FIELDS = 50 if EXAMPLES else 1
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]
GENERATING = settings(
    max_examples=EXAMPLES or 2, phases=[Phase.generate], suppress_health_check=list(HealthCheck), derandomize=True
)


def known_calls(schema, ids):
    """Each operation with the path parameters and the body that the roles' matrix uses, so that it gets past a 404."""
    for line in (line for table in MATRIX for line in table.read_text().splitlines()[1:]):
        method, path, *cells = line.format(**ids).split()
        if "?" not in path and (operation := schema.find_operation_by_path(method, path)):
            steps = zip(operation.path.split("/"), path.split("/"), strict=True)
            yield operation, {name[1:-1]: value for name, value in steps if name[:1] == "{"}, BODIES.get(cells[-1])


def modes_for(operation):
    """Returns the kinds of input to generate. A quick run skips invalid queries, whose strategies are slow to build."""
    if operation.body or (EXAMPLES and operation.query):
        return list(GenerationMode)
    return [GenerationMode.POSITIVE] if operation.query else []


@pytest.mark.slow
def test_no_input_breaks_the_api_or_its_schema(world, monkeypatch, settings, request):
    def no_network(*arguments, **options):
        raise AssertionError("A request made the portal look up a host.")

    ids = create_route_objects(world)
    schema = schemathesis.openapi.from_dict(Api(None).get("schema/").json)
    schema.app = get_wsgi_application()
    settings.FAIRWAY_REQUESTS_A_MINUTE = 0
    monkeypatch.setattr(socket, "getaddrinfo", no_network)
    for signal in (request_started, request_finished):  # as Django's own test client does
        signal.disconnect(close_old_connections)
        request.addfinalizer(lambda signal=signal: signal.connect(close_old_connections))
    headers, faults, tried = {"Authorization": f"Bearer {world.token('admin')}"}, {}, set()

    def check(case):
        with transaction.atomic():
            try:
                response = case.call(headers=headers)
                case.validate_response(response, checks=CHECKS)
                assert response.status_code < 400 or response.headers["content-type"] == ["application/problem+json"]
            except (Exception, FailureGroup) as fault:
                causes = getattr(fault, "exceptions", [fault])
                faults[case.operation.label] = f"{case.query} {case.body!r:.400}: {[f'{c!s:.500}' for c in causes]}"
            transaction.set_rollback(True)

    def trying_with(sound):
        """A wholly random body fails at its first name, so each field is also tried alone in a sound one."""

        def attempt(case):
            check(case)
            for name, value in list(case.body.items())[:MOST_FIELDS] if sound and isinstance(case.body, dict) else ():
                case.body = sound | {name: value}
                check(case)

        return attempt

    for operation, path, body in known_calls(schema, ids):
        tried.add(operation.label)
        check(operation.Case(path_parameters=path, **({"body": body} if body else {})))
        for mode in modes_for(operation):
            cases = operation.as_strategy(generation_mode=mode, path_parameters=path, headers=headers)
            try:
                GENERATING(given(cases)(trying_with(body)))()
            except Unsatisfiable:
                assert mode is GenerationMode.NEGATIVE, operation.label

    assert {each.ok().label for each in schema.get_all_operations()} == tried
    assert not faults, "\n".join(f"{label}: {fault}" for label, fault in faults.items())
