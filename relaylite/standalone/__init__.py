"""Programs as C that needs no runtime: sources with a Makefile, or a shared library."""
