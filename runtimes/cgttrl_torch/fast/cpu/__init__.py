"""The fast path on a processor: oneDNN multiplies the weights, and numba kernels do what lies between."""
