"""A load from PostgreSQL, against the driver's own fetch. docs/setup.md says how to get PostgreSQL."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.compute as pc
from adbc_driver_postgresql import dbapi

from benchmarks.harness import Timing, time_process
from ebpipe.files.databases import copy_from_database
from ebpipe.pipeline.provenance import file_hash
from tests import servers

ROWS = 10_000_000
TABLE = """
    select setseed(0);
    create table policies as
    select g::bigint as policy, 'region ' || g % 20 as region, date '2020-01-01' + g % 1500 as started,
           round((0.1 + random())::numeric, 3)::{years} as years, floor(-ln(1 - random()) / 2)::int as claims
    from generate_series(1, {rows}) g
"""


def _fetch(address):
    """Every row into Arrow, and kept nowhere."""
    with dbapi.connect(address) as connection, connection.cursor() as cursor:
        batches = cursor.execute("select * from policies").fetch_record_batch()
        return sum(pc.sum(batch["claims"]).as_py() for batch in batches)


def _load(address):
    copy_from_database(address, Path("policies.parquet"), table="policies")
    file_hash(Path("policies.parquet"))


def _in_a_process(side, server, folder):
    """The seconds of the work alone, the process's peak memory, and the work's value."""
    env = {"PGPASSWORD": servers.PASSWORD, "PYTHONPATH": str(Path(__file__).parents[1])}
    _, memory = time_process([sys.executable, "-m", __name__, side, server.address], cwd=folder, env=env)
    seconds, value = json.loads((folder / "timing.json").read_text())
    return seconds, memory, value


def load_from_postgres(years, rows=ROWS):
    with servers.postgres() as server, tempfile.TemporaryDirectory(prefix="ebpipe-benchmark-") as name:
        folder = Path(name)
        server.sql(TABLE.format(years=years, rows=rows))
        server.sql("vacuum policies")
        turns = [[_in_a_process(side, server, folder) for side in ("fetch", "load")] for _ in range(3)]
        (peer_seconds, _, total), (seconds, _, _) = map(min, zip(*turns, strict=True))
        claims = pl.scan_parquet(folder / "policies.parquet").select(pl.len(), pl.sum("claims")).collect()
    job = f"{rows:,} rows of five columns, one `{years}`, from PostgreSQL to hashed Parquet"
    note = f"{seconds / peer_seconds:.2f} times the fetch; {max(load[1] for _, load in turns):.2f} GB"
    goal, agrees = "1.5 times the fetch, under 1 GB", claims.row(0) == (rows, total)
    return Timing(job, seconds, goal, "ADBC's fetch", peer_seconds, agrees, note)


JOBS = [partial(load_from_postgres, years) for years in ("float8", "numeric(6, 3)", "numeric")]

if __name__ == "__main__":
    started = time.perf_counter()
    value = {"fetch": _fetch, "load": _load}[sys.argv[1]](sys.argv[2])
    Path("timing.json").write_text(json.dumps([time.perf_counter() - started, value]))
