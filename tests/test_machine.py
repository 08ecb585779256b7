"""Containers: a CPU quota, and an install with nowhere to write."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ebpipe
from ebpipe.core import machine


def python(code, cwd=None, **variables):
    ours = ("_THREADS", "_CACHE_DIR", "_CACHE_HOME", "MPLCONFIGDIR", "PREFECT_HOME")
    env = {name: value for name, value in os.environ.items() if not name.endswith(ours)} | variables
    return subprocess.check_output([sys.executable, "-c", code], cwd=cwd, env=env, text=True).split()


@pytest.mark.skipif(os.cpu_count() == 1, reason="a quota of one core changes nothing here")
def test_threads_keep_to_a_cpu_quota(tmp_path):
    code = """if True:
        import builtins, io, os
        quota, exists, open = "/sys/fs/cgroup/cpu.max", os.path.exists, builtins.open
        os.path.exists = lambda path: path == quota or exists(path)
        half_a_core = lambda: io.StringIO("50000 100000")
        builtins.open = lambda path, *a, **k: half_a_core() if path == quota else open(path, *a, **k)
        from ebpipe.cli import main
        main(["status"])
        import numba, polars, pyarrow, scipy.linalg, threadpoolctl
        from ebpipe.core.arrays import thread_count
        blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        print(thread_count(), numba.get_num_threads(), polars.thread_pool_size(), pyarrow.cpu_count(), blas)
    """
    assert python(code, tmp_path)[-5:] == ["1"] * 5


def test_caches_find_a_place_in_a_read_only_install_with_no_home(tmp_path):
    # Permissions do not stop root, so files stand where the folders would be made.
    install, blocked, temporary = tmp_path / "install", tmp_path / "blocked", tmp_path / "tmp"
    shutil.copytree(Path(ebpipe.__file__).parent, install / "ebpipe", ignore=lambda *_: ["__pycache__"])
    for folder in [install / "ebpipe", *install.glob("ebpipe/**/")]:
        (folder / "__pycache__").touch()
    blocked.touch()
    temporary.mkdir()
    code = """if True:
        from ebpipe.core import machine
        from ebpipe.core.fitting import kernels
        machine.suit_libraries()
        import matplotlib, os
        print(kernels._exp(0.0), kernels.__file__, matplotlib.get_cachedir(), os.environ["PREFECT_HOME"])
    """
    one, source, *folders = python(code, install, HOME=str(blocked / "home"), TMPDIR=str(temporary))
    (private,) = temporary.iterdir()
    assert (one, Path(source).is_relative_to(install)) == ("1.0", True)
    assert [Path(folder).parent for folder in folders] == [private, private]
    assert list(private.glob("numba/**/*.nbi"))


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    usual = machine.private_folder()
    assert machine.private_folder() == usual
    usual.chmod(0o777)
    assert machine.private_folder() != usual


def test_a_user_with_no_name_gets_a_home(tmp_path):
    code = """if True:
        import os, pathlib, pwd
        from ebpipe.core.machine import suit_libraries
        del os.environ["HOME"]
        pwd.getpwuid = {}.__getitem__
        suit_libraries()
        print(pathlib.Path.home())
    """
    assert Path(*python(code, HOME="", TMPDIR=str(tmp_path))).parent == tmp_path
