"""What the sandbox sees of this machine, as bubblewrap's arguments: system programs, this Python, and no more."""

import sys
import sysconfig
from pathlib import Path

SCRATCH = "/tmp"
# Not all of /usr: containers keep projects in /usr/src, and /usr/local/etc holds settings.
_SYSTEM = [
    *(f"/usr/{name}" for name in ("bin", "lib", "lib64", "libexec", "include", "local/bin", "local/lib")),
    *("/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/sys/devices/system/cpu"),
]
_GPU = ["/usr/sbin", "/sbin", "/usr/local/cuda", "/usr/local/nvidia", "/sys/module", "/sys/devices", "/sys/bus/pci"]


def packages() -> list[str]:
    """Folders of installed packages. The rest of `sys.path`, editable installs included, is the user's own work."""
    folders = (
        entry for entry in map(str, sys.path) if entry.rstrip("/").endswith(("/site-packages", "/dist-packages"))
    )
    return [str(folder) for folder in map(Path, folders) if folder.is_absolute() and folder.is_dir()]


def environment() -> dict[str, str]:
    threads = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
    path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/local/cuda/bin"
    return {"PATH": path, "HOME": SCRATCH, "USER": "sandbox", "LANG": "C.UTF-8", "PYTHONHASHSEED": "0", **threads}


def mounts(gpu: bool) -> list[str]:
    """Each cell covers the scratch folder and /proc with its own."""
    arguments = ["--dir", SCRATCH, "--chdir", SCRATCH, *_programs(gpu)]
    devices = ["/dev/null", "/dev/zero", "/dev/urandom", *(map(str, Path("/dev").glob("nvidia*")) if gpu else ())]
    arguments += ["--dir", "/dev"]
    for device in devices:
        arguments += ["--dev-bind", device, device]
    links = {"shm": SCRATCH, "random": "urandom", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1"}
    for name, target in (links | {"stderr": "fd/2"}).items():
        arguments += ["--symlink", target, f"/dev/{name}"]
    return [*arguments, "--proc", "/proc", "--remount-ro", "/"]


def _programs(gpu: bool) -> list[str]:
    """Only parts of a prefix are shown, since a virtual environment may be the project's own folder."""
    base, executable = Path(sys.base_prefix), Path(sys.executable)
    python = [base / "lib", base / sys.platlibdir, Path(sysconfig.get_path("include")), executable.resolve()]
    wanted = {*map(Path, [*_SYSTEM, *(_GPU if gpu else ()), *packages()]), *python, *(p.resolve() for p in python)}
    wanted |= {executable, Path(sys.prefix, "pyvenv.cfg")}
    arguments: list[str] = []
    for path in sorted(wanted):
        if path.exists() and wanted.isdisjoint(path.parents):
            arguments += ["--dir", str(path.parent)]  # else bubblewrap makes parents that only their owner can enter
            linked = path.is_symlink() and path.resolve() in wanted
            arguments += ["--symlink" if linked else "--ro-bind", str(path.resolve()), str(path)]
    return arguments
