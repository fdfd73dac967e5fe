"""Where the portal keeps its files."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
INSTALLED = (PACKAGE / "_assets").is_dir()
ASSETS = PACKAGE / "_assets" if INSTALLED else PACKAGE.parent


def data_dir() -> Path:
    if chosen := os.environ.get("FAIRWAY_DATA_DIR"):
        path = Path(chosen).expanduser().resolve()
    elif INSTALLED:
        path = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "fairway"
    else:
        path = PACKAGE.parent / ".data"
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def secret_key(folder: Path) -> str:
    """The key generated at the first start. Linking it into place lets processes that start together agree on one."""
    path = folder / "secret-key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return path.read_text().strip()
