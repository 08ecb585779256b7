"""Run each page's sh, python and sql blocks, in order, in a scratch folder that has a copy of examples/."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ebpipe.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Other tests run these, or they are the tests, or they run for minutes or until stopped.
NOT_HERE = re.compile(r"pytest|ebpipe (demo|serve)|-m benchmarks|dask (scheduler|worker)")
BLOCK = re.compile(r"^```(sh|python|sql)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def each_page(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: str(page.relative_to(ROOT)))


def run_shell(block, capsys):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if NOT_HERE.search(line):
            continue
        if words[:2] == ["./run", "ebpipe"] and not {"|", ">", "&&"} & set(words):
            status, said = main(words[2:]), capsys.readouterr().err
            assert status == 0, f"{line}\n{said}"
            assert "failed in R" not in said
        else:
            # The tests' own environment stands for the one that ./run would build.
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(
                line.replace("./run ", ""), shell=True, check=True, env=os.environ | {"PATH": path}
            )


def run_query(block, capsys):
    status, printed = main(["sql", "--format", "csv", "--", block]), capsys.readouterr()
    assert status == 0, f"{block}\n{printed.err}"
    _header, *rows = printed.out.splitlines()
    assert any(row.strip(',"') for row in rows), f"This gives nothing:\n{block}"


@each_page(page for page in PAGES if BLOCK.search(page.read_text()))
def test_the_blocks_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks, namespace = BLOCK.findall(page.read_text()), {}
    for language, block in blocks:
        capsys.readouterr()
        if language == "python":
            exec(compile(block, page, "exec"), namespace)
        else:
            {"sh": run_shell, "sql": run_query}[language](block, capsys)


@each_page(PAGES)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_examples_are_what_their_script_makes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "make.py"), run_name="__main__")
    made, kept = (
        {path.name: path.read_text() for path in folder.glob("*.csv")}
        for folder in (tmp_path, ROOT / "examples")
    )
    assert made == kept
