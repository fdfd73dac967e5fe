"""Property tests of the parsers that run on users' machines: the checkpoint helper's, and the CLI's login."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

import pytest
from hypothesis import given

from portal.cli.client.credentials import clean_url, find_login, login_file, save_login
from portal.cli.client.exits import Problem
from scheduling import fairway_checkpoint
from scheduling.fairway_checkpoint import LEDGER, STOPPED, Checkpoints
from tests.support.bad_input.strategies import mutated_document, mutated_text, odd_values

NOTICE = {"reason": "reclaim", "deadline": "2026-01-01T00:00:00+00:00"}
SAVES = [{"path": f"FOLDER/step-{step}", "step": step, "complete": True} for step in (1, 2)]
LOGIN = {"url": "https://fairway.example.com", "token": "secret"}


def damaged(sample):
    return mutated_text(json.dumps(sample)) | (mutated_document(sample) | odd_values).map(json.dumps)


@contextmanager
def own_folder():
    """Yields a temporary folder that is the user's configuration folder and holds the notice file."""
    with TemporaryDirectory() as folder, patch.object(signal, "signal"):
        settings = {"XDG_CONFIG_HOME": folder, "FAIRWAY_NOTICE_FILE": f"{folder}/notice"}
        with patch.dict(os.environ, settings, clear=True):
            yield Path(folder)


@given(damaged(NOTICE))
def test_no_notice_file_breaks_training_or_its_exit(text):
    with own_folder() as folder, patch.object(fairway_checkpoint, "USUAL_GRACE_S", 0):
        (folder / "notice").write_text(text)
        checkpoints = Checkpoints(folder)
        assert isinstance(checkpoints.notice(), dict | None)
        checkpoints.signalled = True
        with pytest.raises(SystemExit, match=str(STOPPED)):
            checkpoints.stop()


@given(damaged(SAVES))
def test_a_new_checkpoint_is_resumed_from_after_any_damage_to_the_list_of_saves(text):
    with own_folder() as folder:
        (folder / LEDGER).write_text(text.replace("FOLDER", str(folder)))
        checkpoints = Checkpoints(folder)
        assert (earlier := checkpoints.resume_path()) is None or earlier.is_absolute()
        with checkpoints.saving(3) as path:
            pass
        assert Checkpoints(folder).resume_path() == path


@given(mutated_text("https://fairway.example.com:8443/portal/api/v1/"))
def test_a_portals_url_is_refused_or_plain(text):
    with suppress(Problem):
        parts = urlsplit(url := clean_url(text))
        assert (url.isascii(), parts.scheme in ("http", "https"), bool(parts.hostname)) == (True, True, True)
        assert (parts.username, parts.query, parts.fragment) == (None, "", "")


@given(damaged(LOGIN))
def test_a_login_file_is_refused_or_gives_a_token_that_fits_in_a_header(text):
    with own_folder(), suppress(Problem):
        save_login(**LOGIN)
        login_file().write_text(text)
        url, token = find_login()
        assert url.startswith(("http://", "https://"))
        assert (token.isascii(), token.isprintable(), token.split()) == (True, True, [token])
