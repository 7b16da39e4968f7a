"""Every call into ONNX Runtime.

A phone has its shared library but not its Python package, and names the library in CGTTRL_ONNXRUNTIME. Both ways give
the same numbers, and the package samples about 8% faster.
"""

import os

import numpy as np

if os.environ.get("CGTTRL_ONNXRUNTIME"):
    from cgttrl_onnx.session.library import VERSION, Session
else:
    from cgttrl_onnx.session.package import VERSION, Session  # type: ignore[assignment]

__all__ = ["VERSION", "Arrays", "Session"]

Arrays = dict[str, np.ndarray]
