"""The data folder, its secret key, and crash-safe writing of the files in it."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
INSTALLED = (PACKAGE / "_assets").is_dir()
ASSETS = PACKAGE / "_assets" if INSTALLED else PACKAGE.parent
DATABASE_FILE, KEY_FILE = "fairway.sqlite3", "secret-key"
MOVED_FILE = "moved-to-postgres"  # a marker that the SQLite database beside it is out of date


def data_path() -> Path:
    """Returns where the data folder is, or would be."""
    if chosen := os.environ.get("FAIRWAY_DATA_DIR"):
        return Path(chosen).expanduser().resolve()
    if INSTALLED:
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "fairway"
    return PACKAGE.parent / ".data"


def data_dir() -> Path:
    """Returns the data folder, which it makes if there is none."""
    path = data_path()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def secret_key(folder: Path) -> str:
    """Returns the secret key, which the first start generates.

    The file is hard-linked into place, so processes that start together agree on one key.
    """
    path = folder / KEY_FILE
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
        _sync(folder)
    return path.read_text().strip()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a private temporary file, which replaces `path` if the block succeeds. So `path` is never half written."""
    with tempfile.TemporaryDirectory(prefix=".fairway-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.touch(mode=0o600)
        yield draft
        replace_durably(draft, path)


def replace_durably(draft: Path, path: Path) -> None:
    """Renames a file over `path`, and syncs both the file and its folder to disk."""
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
