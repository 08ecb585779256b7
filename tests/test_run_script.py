"""./run, with stand-ins for conda and Python that note each call."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TOOLS = "bash cat chmod cksum cp cut dirname flock ls mkdir perl rm sleep touch"
# A step waits while a file hold-STEP exists, and fails if fail-STEP does.
STAND_IN = """#!/usr/bin/env bash
step() {
  echo "$1" >>"$HOME/calls"
  while [ -e "$HOME/hold-$1" ]; do sleep 0.02; done
  [ ! -e "$HOME/fail-$1" ] || exit 1
}
create() {
  [ ! -e "$2" ] || exit 1
  mkdir -p "$2/bin" && cp "$0" "$2/bin/python" && cp "$0" "$2/bin/uv" && step "$1"
}
case $1-$2 in
  env-create) create conda "$6" ;;
  -m-venv) create venv "$3" ;;
  *) step install && printf '#!/usr/bin/env bash\\necho "$0"' >"${0%/*}/where" && chmod +x "${0%/*}/where" ;;
esac
"""


class Checkout:
    def __init__(self, tmp_path, name="ebpipe", home="home"):
        self.root, self.home = tmp_path / name, tmp_path / home
        self.tools, self.conda = tmp_path / "tools", tmp_path / "conda"
        for folder in (self.root, self.home, self.tools, self.conda):
            folder.mkdir()
        for file in ("run", "environment.yml", "pyproject.toml"):
            shutil.copy(ROOT / file, self.root)
        for tool in filter(shutil.which, TOOLS.split()):
            (self.tools / tool).symlink_to(shutil.which(tool))
        for program in (self.tools / "python3", self.conda / "micromamba"):
            program.write_text(STAND_IN)
            program.chmod(0o755)

    def start(self, conda=True, **variables):
        env = {"HOME": str(self.home), "PATH": f"{self.tools}{f':{self.conda}' * conda}", **variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([self.root / "run", "where"], env=env, start_new_session=True, **pipes)

    def run(self, **how):
        """The environment that the command ran in."""
        return finished(self.start(**how))

    def refusal(self, **how):
        process = self.start(**how)
        out, errors = process.communicate(timeout=60)
        assert (process.returncode, out) == (1, "")
        return errors

    def start_and_hold(self, step, **how):
        (self.home / f"hold-{step}").touch()
        process = self.start(**how)
        while step not in self.calls:
            assert process.poll() is None
            time.sleep(0.01)
        return process

    def edit(self, file):
        with (self.root / file).open("a") as text:
            text.write("# changed\n")

    @property
    def calls(self):
        return (self.home / "calls").read_text().split() if (self.home / "calls").exists() else []


def finished(process):
    out, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return Path(out.strip()).parents[1]


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize("name", [".env", ".env/bin/python"])
def test_a_users_env_is_left_alone(checkout, name):
    mine = checkout.root / name
    mine.parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("KEY=1")
    assert checkout.run().parent == checkout.root / ".ebpipe-env"
    assert mine.read_text() == "KEY=1"


def test_a_folder_that_it_did_not_make_is_refused(checkout):
    mine = checkout.root / ".ebpipe-env" / "conda" / "notes.txt"
    mine.parent.mkdir(parents=True)
    mine.touch()
    assert "did not make" in checkout.refusal()
    assert "did not make" in checkout.refusal(EBPIPE_ENV=str(checkout.root))
    assert mine.exists()


@pytest.mark.parametrize("locker", ["flock", "perl"])
def test_runs_at_once_build_once(checkout, locker):
    if not shutil.which(locker):
        pytest.skip(f"{locker} is not installed")
    (checkout.tools / ({"flock", "perl"} - {locker}).pop()).unlink(missing_ok=True)
    first, second = checkout.start_and_hold("conda"), checkout.start()
    assert "Setting up" in second.stderr.readline()
    time.sleep(0.2)  # for the second to do harm, if it would
    (checkout.home / "hold-conda").unlink()
    assert finished(first) == finished(second)
    assert checkout.calls == ["conda", "install"]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize(("kind", "step"), [("conda", "conda"), ("venv", "venv"), ("venv", "install")])
def test_an_interrupted_build_starts_again(checkout, kind, step, sent):
    builder = checkout.start_and_hold(step, conda=kind == "conda")
    os.killpg(builder.pid, sent)
    builder.communicate(timeout=60)
    (checkout.home / f"hold-{step}").unlink()
    assert checkout.run(conda=kind == "conda").name == kind
    assert checkout.calls[-2:] == [kind, "install"]
    assert checkout.calls.count(kind) == 2


def test_a_failed_install_is_tried_again_in_the_same_environment(checkout):
    (checkout.home / "fail-install").touch()
    assert "did not install" in checkout.refusal()
    (checkout.home / "fail-install").unlink()
    checkout.run()
    assert checkout.calls == ["conda", "install", "install"]


def test_condas_environment_stays_under_crons_path(checkout):
    built = checkout.run()
    assert checkout.run(conda=False) == built
    assert checkout.calls == ["conda", "install"]
    for file in ("pyproject.toml", "environment.yml"):
        checkout.edit(file)
        assert checkout.run(conda=False) == built
    assert checkout.calls[2:] == ["install", "conda", "install"]

    shutil.rmtree(checkout.conda)
    assert checkout.run() == built
    checkout.edit("environment.yml")
    assert "on PATH" in checkout.refusal()
    assert (built / "bin" / "where").exists()


def test_conda_takes_over_from_a_venv_and_a_moved_checkout_is_rebuilt(checkout):
    assert checkout.run(conda=False).name == "venv"
    assert checkout.run().name == "conda"
    checkout.root = checkout.root.rename(checkout.root.with_name("moved"))
    checkout.run()
    assert checkout.calls.count("conda") == 2


def test_a_space_in_the_path_puts_the_environment_in_the_home(tmp_path):
    checkout = Checkout(tmp_path, "Ann's projects")
    assert checkout.run().is_relative_to(checkout.home / ".cache" / "ebpipe")


def test_a_space_in_the_home_too_is_said_plainly(tmp_path):
    checkout = Checkout(tmp_path, "my projects", "my home")
    assert "has a space" in checkout.refusal()
    assert checkout.run(EBPIPE_ENV=str(tmp_path / "plain")).parent == tmp_path / "plain"


def test_a_failed_conda_is_not_taken_for_an_environment(checkout):
    (checkout.home / "fail-conda").touch()
    checkout.refusal()
    (checkout.home / "fail-conda").unlink()
    checkout.run()
    assert checkout.calls == ["conda", "conda", "install"]
