"""Functions from program to program, one in each module, and the pipeline that runs them."""
