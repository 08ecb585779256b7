"""A PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PASSWORD = "tr0ub4dor-horse"
HOW_TO_GET = "PostgreSQL is not installed: set EBPIPE_TEST_POSTGRES to the folder that holds initdb"


def programs():
    """The folder of PostgreSQL's programs, or None. One that is named must be there, so CI cannot skip."""
    if named := os.environ.get("EBPIPE_TEST_POSTGRES"):
        return Path(named)
    return (initdb := shutil.which("initdb")) and Path(initdb).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass(frozen=True)
class Server:
    port: int

    @property
    def address(self):
        return f"postgresql://owner@127.0.0.1:{self.port}/postgres"

    def sql(self, statement):
        """Run statements as the owner, and give the last one's output."""
        command = [programs() / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.address, "-c", statement]
        return subprocess.check_output(command, env={"PGPASSWORD": PASSWORD}, encoding="utf-8").strip()


@contextmanager
def postgres():
    with tempfile.TemporaryDirectory(prefix="ebpipe-postgres-") as name:
        folder, server, user, tools = Path(name), Server(free_port()), {}, programs()
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, nobody.pw_uid)

        def run(program, *arguments):
            command = [tools / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, env={}, check=True, stdout=subprocess.DEVNULL, **user)

        run("initdb", "-U", "owner", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {server.port} -k ''")
        try:
            yield server
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
