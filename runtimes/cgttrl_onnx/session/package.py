"""Running a graph through the onnxruntime package."""

import os
from collections.abc import Mapping

import numpy as np

from cgttrl.engine.threads import thread_count

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the host program loaded it first

VERSION: str = onnxruntime.__version__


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

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Take the arrays that the graph names, and ignore the rest. A contiguous one is read where it lies."""
        inputs = {name: np.ascontiguousarray(arrays[name]) for name in self._inputs}
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))
