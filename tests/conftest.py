import pytest

from ebpipe.cli import main


@pytest.fixture
def ebpipe_cli(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder. Gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
