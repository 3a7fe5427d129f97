"""From a float32 program and sample inputs to a `qnn` program with 8-bit layers."""
