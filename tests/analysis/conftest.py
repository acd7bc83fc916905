import pytest
from ntuples import Study

from hepgof.cli import main


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit status, and gives what it printed: the error line, if it is to fail."""

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == int(fails), printed.err
        if not fails:
            return printed.out + printed.err
        assert printed.err.count("error:") == 1
        assert "Traceback" not in printed.err
        assert printed.err.splitlines()[-1].startswith("error: ")
        return printed.err.splitlines()[-1]

    return run
