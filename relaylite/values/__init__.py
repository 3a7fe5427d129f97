"""Tensors at run time: the memory of devices, the arguments of a call, and its statistics."""
