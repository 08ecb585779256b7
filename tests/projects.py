"""Small projects on disk, for the tests of the warehouse and the flow."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ebpipe.cli import main
from ebpipe.pipeline.project import load_project
from ebpipe.pipeline.run import Steps, run_project
from ebpipe.warehouse.database import Warehouse, reading

EBPIPE = [str(Path(sys.executable).with_name("ebpipe"))]
CLAIMS = """
[datasets.policies]
path = "policies*.csv"

[analyses.claims]
dataset = "policies"
method = "gamma_poisson"
count = "claims"
id = ["policy"]
options = { backtest = false, intervals = "plugin" }
"""
UNCHECKED = "validate = false\n"


def policies(n, seed=0):
    rng = np.random.default_rng(seed)
    claims = rng.poisson(rng.gamma(1.5, 2, n))
    return pl.DataFrame({"policy": np.arange(n), "claims": claims, "region": np.arange(n) % 3})


def write_report(warehouse):
    """In place of the real report, which takes longer than all the rest of a small run."""
    warehouse.reports.mkdir(exist_ok=True)
    (report := warehouse.report).write_text("<title>ebpipe report</title>")
    return report


@dataclass
class Folder:
    path: Path

    @classmethod
    def make(cls, path, config=UNCHECKED + CLAIMS, rows=40):
        path.mkdir(parents=True, exist_ok=True)
        folder = cls(path)
        folder.config.write_text(config)
        folder.write(rows)
        return folder

    @property
    def config(self):
        return self.path / "ebpipe.toml"

    @property
    def warehouse(self):
        return Warehouse(self.path / "warehouse")

    def write(self, rows, name="policies.csv"):
        """Each size has its own seed, so the number of rows tells which version a reader sees."""
        policies(rows, seed=rows).write_csv(draft := self.path / "draft")
        draft.replace(self.path / name)

    def run(self, command="run", accept=(), **steps):
        steps = Steps(**{"report": write_report} | steps)
        return run_project(load_project(self.config), self.warehouse, command, steps, accept)

    def kinds(self, **steps):
        return [outcome.kind for outcome in self.run(**steps).outcomes]

    def rows(self, query):
        with reading(self.warehouse) as connection:
            return connection.execute(query).fetchall()

    def one(self, query):
        ((value,),) = self.rows(query)
        return value

    def cli(self, *arguments):
        return main([*map(str, arguments), "--warehouse", str(self.warehouse.root)])

    def start(self, *arguments, **environment):
        """The real command, in a session of its own as a terminal would give it."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT")}
        with (self.path / "out").open("w") as out, (self.path / "err").open("w") as err:
            return subprocess.Popen(
                [*EBPIPE, *arguments],
                cwd=self.path,
                env=inherited | environment,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def printed(self, stream):
        return (self.path / stream).read_text()

    def files(self):
        """The warehouse's content, by path."""
        found = (path for path in self.warehouse.root.rglob("*") if path.is_file() and path.name != ".lock")
        return {str(path.relative_to(self.warehouse.root)): path.read_bytes() for path in found}


# All five agree in a whole result.
SIZES = """
    select (select count(*) from raw.policies), (select count(post_mean) from results.claims),
        (select n from fits), (select n_rows from analyses),
        (select count(*) from history.results_claims where run_id = (select run_id from analyses))
"""


def whole_size(connection):
    (sizes,) = connection.execute(SIZES).fetchall()
    assert len(set(sizes)) == 1, sizes
    return sizes[0]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(0.1)
    return value
