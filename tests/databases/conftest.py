import os

import polars as pl
import pytest
import servers

from ebpipe.files.databases import copy_from_database


@pytest.fixture(scope="session")
def running_server():
    if not servers.programs():
        pytest.skip(servers.HOW_TO_GET)
    with servers.postgres() as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    monkeypatch.setenv("PGPASSWORD", servers.PASSWORD)
    return running_server


@pytest.fixture
def fetch(tmp_path_factory):
    """Copy from a database, and give the table. After an error nothing may be left."""
    folder = tmp_path_factory.mktemp("copies")

    def copy(database, **what):
        target = folder / "copy.parquet"
        try:
            n_rows = copy_from_database(database, target, **what)
            table = pl.read_parquet(target)
            assert len(table) == n_rows
            target.unlink()
            return table
        finally:
            assert list(folder.iterdir()) == []

    return copy
