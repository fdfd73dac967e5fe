import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.outside import free_port, program
from tests.serving import eventually


def server_programs():
    """Debian keeps them off PATH."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), reverse=True)
    return Path(program("initdb", *debian)).resolve().parent


@pytest.fixture(scope="session")
def postgres_url():
    programs, port = server_programs(), free_port()
    with tempfile.TemporaryDirectory(prefix="fairway-postgres-") as folder:
        as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # as whom it refuses to run
            nobody = pwd.getpwnam("nobody")
            shutil.chown(folder, nobody.pw_uid, nobody.pw_gid)
            as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        create = ["-D", "data", "--username=fairway", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", *create], check=True, **as_owner)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        server = subprocess.Popen([programs / "postgres", "-D", "data", "-F", "-k", "", *address], **as_owner)

        def is_ready():
            assert server.poll() is None, "PostgreSQL exited"
            return (
                subprocess.run([programs / "pg_isready", "-q", "-U", "fairway", "-d", "postgres", *address]).returncode
                == 0
            )

        try:
            eventually(is_ready, "PostgreSQL")
            yield f"postgres://fairway@127.0.0.1:{port}/postgres"
        finally:
            server.send_signal(signal.SIGINT)  # waits for no client
            server.wait()
