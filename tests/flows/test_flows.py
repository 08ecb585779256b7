"""The flow on a real Prefect server, and on real Dask workers. All of them listen on loopback."""

import errno
import json
import os
import pkgutil
import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal
from projects import CLAIMS, UNCHECKED, Folder, wait_for, write_report

from ebpipe.warehouse.database import reading

BAD = '[analyses.bad]\ndataset = "policies"\nmethod = "robbins"\ncount = "clams"\n'


class Server:
    """`ebpipe serve` with no schedule, whose server the tests share."""

    def __init__(self, path):
        self.folder = Folder.make(path / "idle")
        self.home = str(path / "prefect")
        self.process = self.folder.start("serve", PREFECT_HOME=self.home, PREFECT_SERVER_API_PORT="0")

    @property
    def ui(self):
        assert self.process.poll() is None, self.folder.printed("err")
        return "".join(re.findall(r"UI: (\S+)\n", self.folder.printed("err")))

    @property
    def api(self):
        return f"{self.ui}/api"

    def find(self, things, **where):
        return (
            httpx.post(f"{self.api}/{things}/filter", json=where, trust_env=False).raise_for_status().json()
        )

    def flow_runs(self, folder, *states):
        runs = self.find("flow_runs", flow_runs={"state": {"type": {"any_": states}}}, sort="START_TIME_ASC")
        return [run for run in runs if run["parameters"]["config"] == str(folder.config)]

    def summary(self, run):
        wanted = {"flow_run_id": {"any_": [run["id"]]}, "key": {"any_": ["ebpipe-summary"]}}
        (artifact,) = self.find("artifacts", artifacts=wanted)
        return artifact["data"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    try:
        wait_for(lambda: server.ui)
        yield server
    finally:
        server.process.terminate()
        server.process.wait()


@pytest.fixture
def run_here(server, monkeypatch):
    """`ebpipe run` in this process, on the shared server."""
    monkeypatch.setenv("PREFECT_HOME", server.home)
    monkeypatch.setenv("PREFECT_LOGGING_LEVEL", "CRITICAL")
    monkeypatch.setattr("ebpipe.flows.tasks.RETRY_DELAYS", [0.01, 0.01])
    monkeypatch.setattr("ebpipe.report.page.write_report", write_report)
    from prefect.events.worker import EventsWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: server.api}):
        yield lambda folder: folder.cli("run", folder.config)
        EventsWorker.drain_all()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stop(process, number):
    """Signal the command as a terminal or a supervisor would. Gives the descendants that it had."""
    family = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    process.wait(60)
    return family


def test_a_failed_analysis_fails_the_flow_run_and_is_not_retried(server, run_here, tmp_path, capsys):
    folder = Folder.make(tmp_path, UNCHECKED + CLAIMS + BAD)
    assert run_here(folder) == 1
    table, messages = capsys.readouterr()
    assert re.search(r"claims .* published.*\nbad .* failed", table)
    assert "Choose from: policy" in messages
    (run,) = server.flow_runs(folder, "FAILED")
    assert "Unknown column 'clams'" in run["state"]["message"]
    assert "| claims | published | 40 |" in server.summary(run)
    assert "Report: reports/report.html, in" in server.summary(run)

    def tasks():
        done = {"state": {"type": {"any_": ["COMPLETED", "FAILED"]}}, "flow_run_id": {"any_": [run["id"]]}}
        found = server.find("task_runs", task_runs=done)
        return found if len(found) == 9 else None

    assert {task["run_count"] for task in wait_for(tasks)} == {1}
    names = {task["name"].partition("-")[0] for task in tasks()}
    assert names == {"ingest", "aggregate", "estimate", "gate", "validate", "stage", "publish", "report"}


def test_a_held_night_exits_with_1_until_it_is_accepted(server, run_here, tmp_path, capsys):
    folder = Folder.make(tmp_path, rows=90)
    folder.run()
    folder.write(40)
    assert run_here(folder) == 1
    messages = capsys.readouterr().err
    assert "40 usable rows, against 90" in messages
    assert "--accept claims" in messages
    assert "| claims | held |" in server.summary(*server.flow_runs(folder, "FAILED"))
    assert folder.cli("run", folder.config, "--accept", "claims") == 0
    assert folder.one("select count(*) from results.claims") == 40


def test_prefect_keeps_nothing_that_an_error_quotes(server, run_here, tmp_path, monkeypatch, capsys, caplog):
    from prefect.logging.handlers import APILogWorker

    def quoting(*arguments, **keywords):
        raise pl.exceptions.ComputeError(f"could not parse {secret}")

    secret = "ann@example.org"
    cast = """query = "select name::int as n from 'people.csv'"\nmethod = "robbins"\ncount = "n"\n"""
    folder = Folder.make(tmp_path, f"{UNCHECKED}{CLAIMS}[analyses.cast]\n{cast}")
    (tmp_path / "people.csv").write_text(f"name\n{secret}\n")
    monkeypatch.setattr("ebpipe.pipeline.ingest.copy_to_parquet", quoting)
    caplog.set_level("DEBUG", "prefect.task_runs")
    assert run_here(folder) == 1
    assert capsys.readouterr().err.count(secret) >= 2
    APILogWorker.drain_all()
    (run,) = server.flow_runs(folder, "FAILED")
    logs = wait_for(lambda: server.find("logs", logs={"flow_run_id": {"any_": [run["id"]]}}), 30)
    assert "An unexpected ComputeError" in str(logs)
    assert secret not in str([run, logs, server.summary(run), folder.rows("from history.analyses")])
    kept = [file.read_bytes() for file in Path(server.home).rglob("*") if file.is_file()]
    assert not any(secret.encode() in content for content in kept)


def test_a_scheduler_that_is_down_is_a_failed_run(run_here, tmp_path):
    import dask.distributed

    folder = Folder.make(tmp_path)
    folder.run()
    folder.write(50)
    with socket.socket() as unheard, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unheard.bind(("127.0.0.1", 0))
        folder.config.write_text(f'dask = "tcp://127.0.0.1:{unheard.getsockname()[1]}"\n{UNCHECKED}{CLAIMS}')
        assert run_here(folder) == 1
    ((outcome, message, run_id),) = folder.rows("select outcome, message, run_id from status")
    assert (outcome, run_id) == ("failed", 1)
    assert "Dask could not be reached" in message


def test_calls_to_loopback_pass_a_proxy_by(server, tmp_path, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    folder = Folder.make(tmp_path, UNCHECKED + CLAIMS.replace('count = "claims"', 'count = "clams"'))
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"), address)
        process = folder.start("run", PREFECT_HOME=server.home, PREFECT_API_URL=server.api, **proxies)
        wait_for(lambda: process.poll() is not None or select.select([proxy], [], [], 0)[0])
        process.kill()
        assert not select.select([proxy], [], [], 0)[0]
    assert process.wait() == 2
    assert server.flow_runs(folder, "FAILED")


@pytest.mark.parametrize(("faults", "status"), [(2, 0), (3, 1)])
@pytest.mark.parametrize("step", ["ingest.copy_to_parquet", "analyse._write"])
def test_a_passing_fault_is_retried_twice(run_here, tmp_path, monkeypatch, step, faults, status):
    function, calls = pkgutil.resolve_name(f"ebpipe.pipeline.{step}"), []

    def flaky(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) <= faults:
            raise OSError(errno.ENOSPC, "No space left on device")
        return function(*arguments, **keywords)

    monkeypatch.setattr(f"ebpipe.pipeline.{step}", flaky)
    folder = Folder.make(tmp_path)
    assert run_here(folder) == status
    assert folder.one("select outcome from status") == ("failed" if status else "published")


@pytest.mark.parametrize(
    "top", ['schedule = "61 * * * *"', 'schedule = "0 6 * * *"\ntimezone = "Mars/Olympus"']
)
def test_a_bad_schedule_is_refused(run_here, tmp_path, capsys, top):
    folder = Folder.make(tmp_path, f"{top}\n{CLAIMS}")
    assert folder.cli("serve", folder.config) == 2
    assert top.split('"')[-2] in capsys.readouterr().err


def test_a_cron_schedule_keeps_its_timezone(run_here):
    from ebpipe.flows.schedule import schedule_of
    from ebpipe.pipeline.project import Operation

    schedule = schedule_of(Operation("0 6 * * *", "Europe/Paris"))
    assert (schedule.cron, schedule.timezone) == ("0 6 * * *", "Europe/Paris")


def test_scheduled_runs_fire_and_pick_up_a_changed_file(server, tmp_path):
    folder = Folder.make(tmp_path, f"interval = 2\n{UNCHECKED}{CLAIMS}")
    process = folder.start("serve", PREFECT_HOME=server.home, PREFECT_API_URL=server.api)
    try:
        wait_for(folder.warehouse.database.exists)
        folder.write(50)
        wait_for(lambda: len(server.flow_runs(folder, "COMPLETED")) >= 2)
        wait_for(lambda: server.flow_runs(folder, "RUNNING", "PENDING"))
    finally:
        family = stop(process, signal.SIGTERM)
    assert process.returncode == 0
    wait_for(lambda: not any(map(is_alive, family)), 5)
    first, second, *_ = server.flow_runs(folder, "COMPLETED")
    assert first["expected_start_time"] <= first["start_time"] < first["end_time"] < second["start_time"]
    assert "| published | 40 |" in server.summary(first)
    assert "| published | 50 |" in server.summary(second)
    assert folder.rows("select n from history.fits order by run_id") == [(40,), (50,)]
    assert not server.flow_runs(folder, "RUNNING")
    assert server.find("deployments", deployments={"id": {"any_": [first["deployment_id"]]}})[0]["paused"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_neither_its_server_nor_r(server, tmp_path, number):
    hanging = "[datasets.slow]\nr = \"file.create('begun'); repeat {}\"\n"
    folder = Folder.make(tmp_path, CLAIMS + hanging)
    process = folder.start("run", PREFECT_HOME=server.home)
    try:
        wait_for((tmp_path / "begun").exists)
    finally:
        family = stop(process, number)
    assert len(family) == 2
    wait_for(lambda: not any(map(is_alive, family)), 30 if number == signal.SIGKILL else 0)
    assert process.returncode == (130 if number == signal.SIGTERM else -number)
    assert folder.one("select status from runs") == ("interrupted" if number == signal.SIGTERM else "killed")
    assert folder.rows("select outcome, run_id from status") == [("failed", None)]


SEGMENTED = """
[datasets.sales]
path = "sales.parquet"
[analyses.leaning]
dataset = "sales"
method = "gamma_poisson"
count = "sold"
exposure = "days"
by = "shop"
options = { backtest = false }
[analyses.default]
dataset = "sales"
successes = "sold"
trials = "offers"
by = "shop"
covariates = ["log(days)"]

[analyses.alone]
dataset = "sales"
method = "beta_binomial"
successes = "sold"
trials = "offers"
by = "shop"
options = { backtest = false, pooling = "none" }
[analyses.downstream]
query = "select round(post_mean * 9) as n from results.alone"
method = "robbins"
count = "n"
"""


def sales_project(path, top=""):
    folder, rng = Folder.make(path, f"{top}\n{UNCHECKED}{CLAIMS}{SEGMENTED}{BAD}"), np.random.default_rng(0)
    sales = {"shop": rng.integers(0, 24, 900), "days": rng.uniform(1, 3, 900), "offers": 30}
    sold = pl.Series("sold", rng.binomial(30, rng.beta(2, 9, 900))).scatter([5, 9], None)
    pl.DataFrame(sales).with_columns(sold).write_parquet(path / "sales.parquet")
    return folder


def assert_equals_local(folder):
    local = sales_project(folder.path / "local")
    assert local.kinds() == ["published"] * 5 + ["failed"]
    views = [
        "results.claims",
        "results.leaning",
        "results.default",
        "results.alone",
        "results.downstream",
        "fits",
        "parameters",
        "priors",
        "diagnostics",
    ]
    with reading(folder.warehouse) as there, reading(local.warehouse) as here:
        for query in [*(f"from {view}" for view in views), "select analysis, outcome, message from status"]:
            frames = (pl.DataFrame(connection.sql(query)) for connection in (there, here))
            assert_frame_equal(*frames, rel_tol=1e-9, abs_tol=1e-12)


# Each worker notes the batches that it begins. The first to begin one is killed there and then.
PRELOAD = """
import os, pathlib
from ebpipe.pipeline.worker import Batch

def dask_setup(worker):
    read, notes = Batch.read, pathlib.Path.cwd()

    def noted(batch):
        (notes / f"batch-{os.getpid()}").touch()
        try:
            (notes / "killed").touch(exist_ok=False)
        except FileExistsError:
            return read(batch)
        os.kill(os.getpid(), 9)

    Batch.read = noted
"""


def test_dask_workers_give_the_local_results_though_one_is_killed(run_here, tmp_path, monkeypatch):
    monkeypatch.setattr("ebpipe.flows.cluster.WAIT_SECONDS", 60)
    (preload := tmp_path / "noting.py").write_text(PRELOAD)
    found = tmp_path / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def dask(*arguments):
            command = [Path(sys.executable).with_name("dask"), *arguments, *common, "--scheduler-file", found]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path))
            stack.callback(process.kill)
            return process

        dask("scheduler", "--port", "0")
        workers = [dask("worker", "--nthreads", "1", "--no-nanny", "--preload", preload) for _ in range(2)]
        address = json.loads(wait_for(lambda: found.exists() and found.read_text()))["address"]
        folder = sales_project(tmp_path, f'dask = "{address}"')
        assert run_here(folder) == 1
        assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
        assert len(list(tmp_path.glob("batch-*"))) == 2
        assert_equals_local(folder)

        for worker in workers:
            worker.kill()
        monkeypatch.setattr("ebpipe.flows.cluster.WAIT_SECONDS", 0.2)
        folder.write(50)
        assert run_here(folder) == 1
    assert "no worker" in folder.one("select message from status where analysis = 'claims'")
    assert folder.one("select count(*) from results.claims") == 40


def test_a_local_dask_cluster(run_here, tmp_path):
    folder = sales_project(tmp_path, 'dask = "local"')
    assert run_here(folder) == 1
    assert_equals_local(folder)


def test_the_server_has_a_ui_on_loopback_and_ends_at_ctrl_c(server):
    """Last, as it stops the shared server."""
    page = httpx.get(server.ui, headers={"accept": "text/html"}, follow_redirects=True, trust_env=False)
    assert "<title>Prefect" in page.text
    assert httpx.get(f"{server.ui}/ui-settings", trust_env=False).json()["api_url"] == server.api
    parent = psutil.Process(server.process.pid)
    sockets = [each for process in (parent, *parent.children()) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    family = stop(server.process, signal.SIGINT)
    assert family
    assert not any(map(is_alive, family))
    assert server.process.returncode == 0
    assert "Traceback" not in server.folder.printed("err")
