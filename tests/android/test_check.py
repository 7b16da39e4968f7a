"""The Kotlin API, on a real JVM, over a Python that has only the phone's packages."""

import shutil
import subprocess
import sys

import pytest

from android.bundles import tiny_bundle


def check(request, bundle):
    command = [sys.executable, request.config.rootpath / "android-bridge" / "check", bundle]
    return subprocess.run(command, capture_output=True, text=True, timeout=1800)


@pytest.mark.skipif(
    not (shutil.which("javac") and (all(map(shutil.which, ["kotlinc", "python3.12"])) or shutil.which("micromamba"))),
    reason="needs a JDK, and micromamba or both kotlinc and Python 3.12",
)
def test_an_app_asks_adapts_is_killed_and_resumes(request, tmp_path):
    result = check(request, tiny_bundle())
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ok  resume" in result.stdout and "ok  from Java" in result.stdout

    damaged = shutil.copytree(tiny_bundle(), tmp_path / "damaged")
    (damaged / "pool.npz").write_bytes(b"")
    result = check(request, damaged)
    assert result.returncode == 2 and "pool.npz has changed" in result.stderr and "Traceback" not in result.stderr


def test_a_folder_that_is_no_bundle_is_refused(request, tmp_path):
    result = check(request, tmp_path)
    assert result.returncode == 2 and "--format android" in result.stderr
