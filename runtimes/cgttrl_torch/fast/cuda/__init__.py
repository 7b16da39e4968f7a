"""Triton kernels for the parts of a decoding step that take many small operations in torch."""
