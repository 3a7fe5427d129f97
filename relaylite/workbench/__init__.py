"""Tools that look into a program and its runs: loading, tracing, verifying, profiling."""
