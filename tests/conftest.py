import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")

# A background job inherits "ignore", and would pass it on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

if not shutil.which("nvidia-smi"):  # before transformers imports Triton, which reads this once
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the user's own runs, pools or caches."""
    monkeypatch.setenv("CGTTRL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `cgttrl` in a temporary folder, and gives its exit status, output and errors."""
    from cgttrl import cli

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cgttrl", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            cli.main()
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def tiny_model():
    from cgttrl.conformance.tiny import tiny_model

    return tiny_model
