"""The production settings, with a throwaway data folder and quick password hashing."""

import atexit
import os
import shutil
import tempfile

os.environ["FAIRWAY_DATA_DIR"] = tempfile.mkdtemp(prefix="fairway-test-")
atexit.register(shutil.rmtree, os.environ["FAIRWAY_DATA_DIR"], ignore_errors=True)
# A developer's own DATABASE_URL and REDIS_URL may name a portal that is in use.
os.environ["DATABASE_URL"] = os.environ.get("FAIRWAY_TEST_DATABASE_URL", "")
os.environ["REDIS_URL"] = ""

from portal.settings import *  # noqa: E402, F403
from portal.settings import DATA_DIR, DATABASES  # noqa: E402

(DATA_DIR / "fairway.sqlite3").touch()  # `fairway admin` looks for it, and then opens the tests' database
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each new test client would index all the static files
if not os.environ["DATABASE_URL"]:
    # A file, so that threads contend for it as they do in the embedded portal.
    DATABASES["default"]["TEST"] = {"NAME": DATA_DIR / "test.sqlite3"}
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
