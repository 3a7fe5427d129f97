"""Running on an NVIDIA GPU, through CuPy."""
