"""Running a graph through the C API. No array is copied on the way in or out."""

import ctypes
import weakref
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from cgttrl.engine.threads import thread_count
from cgttrl_onnx.session import c_api

Arrays = dict[str, np.ndarray]
_Sizes = ctypes.POINTER(ctypes.c_int64)

_TYPES = {1: "<f4", 2: "|u1", 3: "|i1", 6: "<i4", 7: "<i8", 10: "<f2"}  # by ONNX's numbers
_TYPE_NUMBERS = {np.dtype(name): number for number, name in _TYPES.items()}
_MAIN_MEMORY = c_api.create_cpu_memory_info(0, 0)  # the plain allocator, and the default kind

_tensors: dict[int, int] = {}  # by the id of an array with the same memory; weights are fed again for every token

VERSION = c_api.VERSION


class Session:
    """One graph, as a function from named arrays to named arrays."""

    def __init__(self, graph: bytes) -> None:
        options = c_api.create_session_options()
        try:
            c_api.set_intra_op_num_threads(options, thread_count())
            # Sessions take turns. None may keep its threads spinning, or its peak memory, while another works.
            c_api.add_session_config_entry(options, b"session.force_spinning_stop", b"1")
            c_api.disable_cpu_mem_arena(options)
            c_api.disable_mem_pattern(options)
            self._session = c_api.create_session_from_array(c_api.ENVIRONMENT, graph, len(graph), options)
        finally:
            c_api.release_session_options(options)
        _when_gone(self, c_api.release_session, self._session)
        self._inputs, self._c_inputs = self._names(c_api.session_get_input_count, c_api.session_get_input_name)
        self._outputs, self._c_outputs = self._names(c_api.session_get_output_count, c_api.session_get_output_name)

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Take the arrays that the graph names, and ignore the rest. A contiguous one is read where it lies."""
        held = [np.ascontiguousarray(arrays[name]) for name in self._inputs]
        inputs = (ctypes.c_void_p * len(held))(*[_tensors.get(id(array)) or _tensor_over(array) for array in held])
        outputs = (ctypes.c_void_p * len(self._outputs))()
        c_api.run(self._session, None, self._c_inputs, inputs, len(inputs), self._c_outputs, len(outputs), outputs)
        return dict(zip(self._outputs, map(_array_over, outputs), strict=True))

    def _names(self, count: Callable[..., int], get_name: Callable[..., int]) -> tuple[list[str], Any]:
        """For Python, and for C."""
        allocator, names = c_api.get_allocator_with_default_options(), []
        for index in range(count(self._session)):
            names.append(ctypes.string_at(name := get_name(self._session, index, allocator)))
            c_api.allocator_free(allocator, name)
        return [name.decode() for name in names], (ctypes.c_char_p * len(names))(*names)


def _tensor_over(array: np.ndarray) -> int:
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    tensor = c_api.create_tensor_with_data_as_ort_value(
        _MAIN_MEMORY, array.ctypes.data, array.nbytes, shape, array.ndim, _TYPE_NUMBERS[array.dtype]
    )
    _pair(array, tensor)
    return tensor


def _array_over(tensor: int) -> np.ndarray:
    kind, sizes, axes = ctypes.c_int(), _Sizes(), ctypes.c_size_t()
    c_api.get_tensor_element_type_and_shape_data_reference(tensor, *map(ctypes.byref, (kind, sizes, axes)))
    shape, typestr = tuple(sizes[: axes.value]), _TYPES[kind.value]
    address = c_api.get_tensor_mutable_data(tensor) or tensor  # an empty one has none, and NumPy wants one
    interface = {"version": 3, "shape": shape, "typestr": typestr, "data": (address, False)}
    _pair(array := np.asarray(SimpleNamespace(__array_interface__=interface)), tensor)
    return array


def _pair(array: np.ndarray, tensor: int) -> None:
    """The tensor lasts as long as the array, and the array as long as its views."""
    _tensors[id(array)] = tensor
    _when_gone(array, _release_tensor_of, id(array))


def _release_tensor_of(key: int) -> None:
    c_api.release_value(_tensors.pop(key))


def _when_gone(owner: object, release: Callable[[int], None], handle: int) -> None:
    weakref.finalize(owner, release, handle).atexit = False  # at exit, a daemon thread may still be using it
