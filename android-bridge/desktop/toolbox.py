"""What `check` needs, found on the machine or installed into a cache. Only the standard library is used."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

BRIDGE = Path(__file__).resolve().parents[1]

_KOTLIN = "kotlin=2.3.20"
_ONNXRUNTIME = "onnxruntime>=1.32,<2"
_JPYPE = "jpype1>=1.8,<2"
_ANDROID_PACKAGE, _ITS_DEBIAN = "libandroid-23-java", "bullseye"  # the last release that has it


class Missing(Exception):
    """The message says what to install."""


def run(*command: str | Path, cwd: Path | None = None, **environment: str) -> str:
    """Quietly, unless it fails."""
    environment = os.environ | environment
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=True).stdout


def cached(name: str, depends_on: Sequence[str | Path], fill: Callable[[Path], object]) -> Path:
    """A folder that is filled once for each content of what it depends on."""
    content = [item.read_bytes() if isinstance(item, Path) else item for item in depends_on]
    home = os.environ.get("CGTTRL_HOME")
    cache = Path(home, "cache") if home else Path.home() / ".cache" / "cgttrl"
    folder = cache.resolve() / "android-bridge" / f"{name}-{hashlib.sha256(repr(content).encode()).hexdigest()[:12]}"
    if not (done := folder.with_suffix(".done")).exists():
        print(f"Preparing {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        fill(folder)
        done.touch()
    return folder


def _from_conda_forge(name: str, *wanted: str) -> Path:
    create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", *wanted]
    return cached(name, wanted, lambda folder: run(*create, "--prefix", folder))


def kotlin() -> tuple[Path, Path]:
    """The compiler and its standard library."""
    if (found := shutil.which("kotlinc")) and not any(f"kotlinc-jvm {n}" in _version(found) for n in ("0.", "1.")):
        compiler = Path(found).resolve()
    elif shutil.which("micromamba"):
        compiler = _from_conda_forge("kotlin", "--no-deps", _KOTLIN) / "libexec" / "kotlin" / "bin" / "kotlinc"
    else:
        raise Missing("Kotlin 2 is needed. Put its kotlinc on the PATH, or install micromamba, which fetches it.")
    places = (compiler.parents[1] / part / "lib" / "kotlin-stdlib.jar" for part in ("", "libexec", "libexec/kotlin"))
    if not (library := next(filter(Path.exists, places), None)):
        raise Missing(f"kotlin-stdlib.jar is not beside {compiler}. Put the bin folder of Kotlin 2 on the PATH.")
    return compiler, library


def _version(kotlinc: str) -> str:
    return subprocess.run([kotlinc, "-version"], capture_output=True, text=True, check=False).stderr


def android_jar() -> Path | None:
    """From an Android SDK, or else from Debian, through the mirror that apt already uses. Nothing is installed."""
    for sdk in filter(None, [os.environ.get("ANDROID_HOME"), "/usr/lib/android-sdk"]):
        if jars := sorted(Path(sdk).glob("platforms/*/android.jar")):
            return jars[-1]
    if not shutil.which("apt-get"):
        return None
    try:
        return next(cached("android", [_ANDROID_PACKAGE], _unpack_debians_android).rglob("android.jar"))
    except (subprocess.CalledProcessError, StopIteration):
        return None


def _unpack_debians_android(folder: Path) -> None:
    mirrors = (line.strip("'").partition("/dists/")[0] for line in run("apt-get", "update", "--print-uris").split())
    (folder / "lists" / "partial").mkdir(parents=True)
    (folder / "sources").write_text(f"deb {next(m for m in mirrors if m.endswith('/debian'))} {_ITS_DEBIAN} main\n")
    places = {"Etc::SourceList": "sources", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "lists"}
    apt = ["apt-get", "-oAcquire::Languages=none", *(f"-oDir::{key}={folder / name}" for key, name in places.items())]
    run(*apt, "update")
    run(*apt, "download", _ANDROID_PACKAGE, cwd=folder)
    run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)
    shutil.rmtree(folder / "lists")


def device_python() -> tuple[list[str], dict[str, str]]:
    """A command and its environment: a Python that sees only the phone's packages, our source, and JPype."""
    python = _python_for_numpy_1()
    requirements = BRIDGE / "cgttrl" / "requirements.txt"

    def install(folder: Path) -> None:
        pip = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", "--target"]
        run(*pip, folder / "packages", "--requirement", requirements, _JPYPE)
        run(*pip, folder / "wheel", "--no-deps", _ONNXRUNTIME)
        min(folder.glob("wheel/onnxruntime/capi/libonnxruntime.*")).rename(folder / "libonnxruntime.so")
        shutil.rmtree(folder / "wheel")

    folder = cached("python", [run(python, "--version"), requirements, _JPYPE, _ONNXRUNTIME], install)
    path = os.pathsep.join(map(str, [folder / "packages", BRIDGE.parent, BRIDGE.parent / "runtimes"]))
    return [python, "-S"], os.environ | {"PYTHONPATH": path, "CGTTRL_ONNXRUNTIME": str(folder / "libonnxruntime.so")}


def _python_for_numpy_1() -> str:
    """The phone's NumPy 1.26 has no desktop build for a later Python."""
    found = shutil.which("python3.12")
    if found and subprocess.run([found, "-c", ""], capture_output=True, check=False).returncode == 0:  # no idle shim
        return found
    if not shutil.which("micromamba"):
        raise Missing("Python 3.12 is needed. Put python3.12 on the PATH, or install micromamba, which fetches it.")
    return str(_from_conda_forge("python-3.12", "python=3.12", "pip") / "bin" / "python")
