"""One runtime over several devices, on Ray. Importing this loads neither Ray nor torch."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from cgttrl.cluster.connection import connected
from cgttrl.errors import InputError
from cgttrl.runtime import Hardware

if TYPE_CHECKING:
    from cgttrl.cluster.runtime import ClusterRuntime


def start(folder: Path, hardware: Hardware, *, runtime: str, workers: int, address: str | None) -> "ClusterRuntime":
    """Load the model in each worker, on the cluster at `address` or else on a private one. Close the result.

    A private cluster ends with the thread that started it.
    """
    if runtime not in ("auto", "torch"):
        raise InputError(f"Workers run the torch runtime, and not {runtime!r}. Choose torch, or do without workers.")
    if hardware.device not in ("auto", "cpu", "cuda"):
        raise InputError(
            f"Workers cannot share the device {hardware.device!r}. Choose from: auto, cpu, cuda. "
            "CUDA_VISIBLE_DEVICES picks among the GPUs."
        )
    if workers < 1:
        raise InputError(f"There must be at least 1 worker, and not {workers}.")
    with ExitStack() as cleanup:
        cleanup.enter_context(connected(address, workers=workers))
        from cgttrl.cluster.crew import Crew
        from cgttrl.cluster.runtime import ClusterRuntime

        crew = Crew(folder.resolve(), hardware, workers)
        cleanup.callback(crew.dismiss)
        crew.hire()
        return ClusterRuntime(crew, cleanup.pop_all())
