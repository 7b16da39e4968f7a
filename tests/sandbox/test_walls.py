import os
import platform
import shutil
import stat
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

import cgttrl
from cgttrl.errors import InputError
from cgttrl.sandbox import call, check_available
from sandbox import walls

SOURCE = Path(cgttrl.__file__).parent


@pytest.fixture
def folder():
    """Unlike tmp_path, it is short enough for a socket's name, and open to other users."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.mark.parametrize("promise", walls.PROMISES, ids=lambda promise: promise.__name__)
def test_promise(promise, folder):
    promise(folder)


@pytest.mark.skipif(os.getuid() != 0, reason="the tests above already ran as a normal user")
@pytest.mark.parametrize("wrapper", [[], ["unshare", "--map-root-user"]], ids=["plainly", "under root's name"])
def test_every_promise_holds_for_a_normal_user(folder, wrapper):
    python = Path(sys.executable).resolve()
    if not all(parent.stat().st_mode & stat.S_IXOTH for parent in python.parents):
        pytest.skip("only root can reach this Python")
    shutil.copytree(SOURCE / "sandbox", folder / "cgttrl" / "sandbox")
    shutil.copy(SOURCE / "errors.py", folder / "cgttrl")
    shutil.copy(walls.__file__, folder)
    user = {"user": 54321, "group": 54321, "extra_groups": [], "env": {"PATH": os.environ["PATH"]}, "cwd": folder}
    command = [*wrapper, python, "walls.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **user)
    assert done.stdout.split() == [promise.__name__ for promise in walls.PROMISES], done.stderr


def in_project(project, code):
    program = f"from cgttrl.sandbox import call; print(call({code!r}, 'f').value)"
    command, env = [project / "bin" / "python", "-c", program], os.environ | {"PYTHONPATH": str(SOURCE.parent)}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, cwd=project, env=env)


def test_a_project_that_is_its_own_environment_shows_only_installed_packages(folder):
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "installed.py").write_text("answer = 42")
    (site / "editable.pth").write_text(f"{folder}\n{folder / 'src'}\n")
    (folder / "src").mkdir()
    private = [folder / ".env", folder / "src" / "mine.py", folder / "bin" / "deploy.sh"]
    for path in private:
        path.write_text("# mine")
    code = f"import installed, os\ndef f(): return [installed.answer, *map(os.path.exists, {[*map(str, private)]})]"
    done = in_project(folder, code)
    assert done.stdout == "[42, False, False, False]\n", done.stderr
    code = f"import os\ndef f(): return [os.statvfs(p).f_flag & os.ST_RDONLY for p in {[str(site), str(folder)]}]"
    assert in_project(folder, code).stdout == "[1, 1]\n"  # they may lie in the scratch folder, and all cells share them


@pytest.mark.skipif(os.getuid() != 0, reason="only root's sandbox runs as another user")
def test_packages_that_only_root_can_read_are_refused_by_name(folder):
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    site.chmod(0o700)
    assert f"cannot read {site}" in in_project(folder, "def f(): pass").stderr


def test_without_bubblewrap_it_refuses_and_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="apt install bubblewrap"):
        call("def f(): pass", "f")


def test_a_bubblewrap_that_may_not_isolate_is_quoted(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"No permissions to create new namespace.*user namespaces"):
        check_available()


def test_macos_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(InputError, match=r"cannot be isolated on Darwin.*Lima"):
        check_available()
