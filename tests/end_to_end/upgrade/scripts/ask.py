"""Run by either version: prints the status and content of each path, as an admin gets them at the given time."""

import json
import sys
from datetime import datetime

from django.contrib.auth import get_user_model
from django.db import transaction
from django.test import Client
from django.utils import timezone

given = json.load(sys.stdin)
timezone.now = lambda: datetime.fromisoformat(given["now"])


def program(holder):
    return Client(headers={"Authorization": f"Bearer {given['tokens'][holder]}"})


def content(response):
    kind, text = response.get("Content-Type", ""), response.getvalue().decode()
    return json.loads(text) if "json" in kind else text if "csv" in kind else None


with transaction.atomic():
    admin = program("admin")
    admin.force_login(get_user_model().objects.get(username="admin"))
    responses = {path: admin.get(path) for path in given["paths"]}
    responses |= {f"the token of {holder}": program(holder).get("/api/v1/me/") for holder in given["tokens"]}
    responses["a repeated submission"] = program("member").post(
        "/api/v1/jobs/", given["repeated"], "application/json", headers={"Idempotency-Key": "build-1"}
    )
    print(json.dumps({asked: {"status": each.status_code, "body": content(each)} for asked, each in responses.items()}))
    transaction.set_rollback(True)
