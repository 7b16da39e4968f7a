"""Parts that runtimes share, in NumPy alone. They sit below the seam, so no method imports them."""
