"""Running plans on a GPU, through CuPy and cuBLAS."""
