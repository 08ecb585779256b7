"""The R that checks is apart from the user's R, and from the R that makes a data set."""

from datetime import UTC, date, datetime

import pytest
from polars.testing import assert_frame_equal
from support import assert_r_agrees, r_eval, r_table

import ebpipe
from ebpipe.files.read import read_table
from ebpipe.validation.bridge import RError, RWorker


@pytest.fixture
def fresh_r(tmp_path):
    worker = RWorker(tmp_path)
    yield worker
    worker.stop()


@pytest.mark.parametrize("where", [".", "home"])
def test_the_checking_r_takes_only_its_libraries_from_start_up_files(where, fresh_r, tmp_path, monkeypatch):
    home, package = tmp_path / "home", tmp_path / "mine"
    library = home / f"library-{r_eval('format(getRversion()[, 1:2])')[0]}"
    library.mkdir(parents=True)
    package.mkdir()
    (package / "DESCRIPTION").write_text("Package: mine\nVersion: 1.0\n")
    (package / "NAMESPACE").touch()
    install = "system2(file.path(R.home('bin'), 'R'), c('CMD INSTALL --no-test-load -l', shQuote(paths)))"
    assert r_eval(install, paths=[str(library), str(package)])[0] == 0
    r_eval("dnorm <- function(...) 0; save(dnorm, file = file)", file=str(tmp_path / where / ".RData"))
    (tmp_path / where / ".Rprofile").write_text("file.create('profile ran'); library(notinstalled)\n")
    (tmp_path / where / ".Renviron").write_text("R_LIBS_USER=~/library-%v\nR_DEFAULT_PACKAGES=NULL\nODD=1\n")
    monkeypatch.setenv("HOME", str(home))

    assert fresh_r.evaluate("dnorm(0)")[0] == pytest.approx(0.39894228)
    assert fresh_r.evaluate("Sys.getenv('ODD')") == [""]
    assert fresh_r.evaluate("requireNamespace('mine')")[0]
    assert not (tmp_path / "profile ran").exists()


def test_a_data_set_cannot_reach_the_checks_or_the_next_data_set(tmp_path):
    state = "c(search(), ls(globalenv()), getwd(), getOption('OutDec'), Sys.getenv('ODD'))"
    before = r_eval(state)
    (tmp_path / ".Renviron").write_text("ROWS=200\n")
    code = """
        library(splines); dnorm <- function(...) 0; options(OutDec = ","); Sys.setenv(ODD = 1); setwd("/")
        data.frame(x = 2 * qnorm(ppoints(as.integer(Sys.getenv("ROWS")))), se = 1)
    """
    table = r_table(code, tmp_path)
    assert len(table) == 200
    assert r_eval(state) == before
    assert_r_agrees(ebpipe.fit(table, "normal", estimate="x", se="se"))
    assert r_table("data.frame(x = dnorm(0))").item() > 0


def test_a_data_set_is_the_table_that_its_rds_file_gives(tmp_path):
    code = """
        table <- data.frame(
          day = as.Date(c("2024-02-29", NA)), at = as.POSIXct(c("2024-01-01 09:00", NA), tz = "Asia/Tokyo"),
          kind = factor(c("b", NA)), n = c(1L, NA), ok = c(TRUE, NA), word = c("NA", NA),
          row.names = c("a", "b")
        )
        bits <- as.raw(c(0x0a, 0x5e, 0xd0, 0xb2, 0, 0, 0, 0, rep(0, 7), 0x80))
        table$id <- structure(readBin(bits, "double", 2, endian = "little"), class = "integer64")
        saveRDS(table, "saved.rds")
        table
    """
    table = r_table(code, tmp_path)
    assert_frame_equal(table, read_table(tmp_path / "saved.rds"))
    assert table.columns[0] == "column_1"
    assert table.rows() == [
        ("a", date(2024, 2, 29), datetime(2024, 1, 1, tzinfo=UTC), "b", 1, True, "NA", 3_000_000_010),
        ("b", *[None] * 7),
    ]


def test_a_packages_own_object_is_made_a_data_frame():
    code = """
        as.data.frame.odd <- function(x, ...) data.frame(n = x$n)
        structure(list2env(list(n = 3)), class = "odd")
    """
    assert r_table(code).to_dicts() == [{"n": 3}]


def test_a_data_set_that_fails_says_why():
    with pytest.raises(ebpipe.InputError, match="no package called"):
        r_table("library(notinstalled)")
    with pytest.raises(ebpipe.InputError, match="gives no table"):
        r_table("for (i in 1:3) x <- i")
    with pytest.raises(ebpipe.InputError, match="R crashed") as caught:
        r_table("message('ann@example.org'); quit(status = 3)")
    assert "ann@" in caught.value.excerpt
    assert "ann@" not in str(caught.value)


def test_a_crash_shows_what_r_last_wrote(fresh_r):
    fresh_r.evaluate("message('long ago')")
    with pytest.raises(RError, match=r"(?s)R crashed.*in trouble") as caught:
        fresh_r.evaluate("message('in trouble'); tools::pskill(Sys.getpid(), 11); Sys.sleep(5)")
    assert "long ago" not in str(caught.value)


def test_a_failure_to_start_shows_why(fresh_r, tmp_path, monkeypatch):
    (tmp_path / "rpy2.py").write_text("raise OSError('cannot load libR.so')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(RError, match=r"(?s)R did not start.*cannot load libR"):
        fresh_r.evaluate("1")
