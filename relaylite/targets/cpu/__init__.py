"""The back end that runs generated and hand-written C on the host."""
