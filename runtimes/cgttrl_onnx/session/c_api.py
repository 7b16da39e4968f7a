"""ONNX Runtime's C API, through ctypes."""

import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint32
from ctypes import c_void_p as pointer
from typing import Any

_API_VERSION = 24  # the slots below are from its onnxruntime_c_api.h; later versions only append
_LOG_WARNINGS = 2


def _open_table() -> tuple[Any, str]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library starts
    get_base = ctypes.CDLL(os.environ["CGTTRL_ONNXRUNTIME"]).OrtGetApiBase
    get_base.restype = table_type = ctypes.POINTER(pointer)
    get_table, get_version = get_base()[:2]
    version = ctypes.CFUNCTYPE(c_char_p)(get_version)().decode()
    if not (table := ctypes.CFUNCTYPE(table_type, c_uint32)(get_table)(_API_VERSION)):
        raise ImportError(f"ONNX Runtime is version {version}, and cgttrl needs 1.{_API_VERSION} or later.")
    return table, version


_table, VERSION = _open_table()


def _releaser(slot: int) -> Callable[[Any], None]:
    return ctypes.PYFUNCTYPE(None, pointer)(_table[slot])


def _function(slot: int, *types: Any, slow: bool = False) -> Callable[..., None]:
    """One that returns a status. Only a slow one lets go of the interpreter's lock, which is costly to win back."""
    function = (ctypes.CFUNCTYPE if slow else ctypes.PYFUNCTYPE)(pointer, *types)(_table[slot])

    def call(*arguments: Any) -> None:
        if status := function(*arguments):
            message = _error_message(status).decode(errors="replace")
            _release_status(status)
            raise RuntimeError(f"ONNX Runtime failed: {message}")

    return call


def _getter(slot: int, *types: Any, gives: Any = pointer, slow: bool = False) -> Callable[..., Any]:
    """One whose last parameter takes its result."""
    function = _function(slot, *types, pointer, slow=slow)

    def get(*arguments: Any) -> Any:
        function(*arguments, ctypes.byref(result := gives()))
        return result.value

    return get


_error_message = ctypes.PYFUNCTYPE(c_char_p, pointer)(_table[2])  # GetErrorMessage
_release_status = _releaser(93)

# The header's names, in Python's case
create_env = _getter(3, c_int, c_char_p)
disable_telemetry_events = _function(6, pointer)
create_session_from_array = _getter(8, pointer, c_char_p, c_size_t, pointer, slow=True)
run = _function(9, pointer, pointer, pointer, pointer, c_size_t, pointer, c_size_t, pointer, slow=True)
create_session_options = _getter(10)
disable_mem_pattern = _function(17, pointer)
disable_cpu_mem_arena = _function(19, pointer)
set_intra_op_num_threads = _function(24, pointer, c_int)
session_get_input_count = _getter(30, pointer, gives=c_size_t)
session_get_output_count = _getter(31, pointer, gives=c_size_t)
session_get_input_name = _getter(36, pointer, c_size_t, pointer)
session_get_output_name = _getter(37, pointer, c_size_t, pointer)
create_tensor_with_data_as_ort_value = _getter(49, pointer, pointer, c_size_t, pointer, c_size_t, c_int)
get_tensor_mutable_data = _getter(51, pointer)
create_cpu_memory_info = _getter(69, c_int, c_int)
allocator_free = _function(76, pointer, pointer)
get_allocator_with_default_options = _getter(78)
release_session = _releaser(95)
release_value = _releaser(96)
release_session_options = _releaser(100)
add_session_config_entry = _function(130, pointer, c_char_p, c_char_p)
get_tensor_element_type_and_shape_data_reference = _function(414, pointer, pointer, pointer, pointer)

ENVIRONMENT = create_env(_LOG_WARNINGS, b"cgttrl")
disable_telemetry_events(ENVIRONMENT)  # in case the host program started the library first
