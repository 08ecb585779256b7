"""A PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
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


@contextmanager
def cut_off(server, n_bytes):
    """An address of the server at which each connection closes, with no word, after so many bytes."""

    def relay(client, upstream):
        left = n_bytes
        while left > 0:
            ready = select.select([client, upstream], [], [])[0][0]
            if not (data := ready.recv(2**16)):
                return
            if ready is client:
                upstream.sendall(data)
            else:
                client.sendall(data[:left])
                left -= len(data)

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, socket.create_connection(place) as upstream:
                    relay(client, upstream)

    place = ("127.0.0.1", server.port)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield Server(listener.getsockname()[1]).address
