"""Every call into onnxruntime."""

import os
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the host program loaded it first

VERSION: str = onnxruntime.__version__

Arrays = dict[str, np.ndarray]


class Session:
    """One graph, as a function from named arrays to named arrays."""

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count()
        # Sessions take turns. None may keep its threads spinning, or its peak memory, while another works.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        """Take the arrays that the graph names, and ignore the rest. A contiguous one is read where it lies."""
        inputs = {name: np.ascontiguousarray(arrays[name]) for name in self._inputs}
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))


def thread_count() -> int:
    """OMP_NUM_THREADS, or else the physical cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(ImportError):  # an app may do without it
        import psutil

        return min(usable, psutil.cpu_count(logical=False) or usable)
    return usable
