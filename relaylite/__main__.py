"""The process behind `relaylite` and `python -m relaylite`: its signals and its streams."""

import io
import os
import sys

_INTERRUPTED = 130  # what a shell reports for SIGINT


def main() -> int:
    try:
        return _run_command()
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run_command() -> int:
    """Before and after the command there is nothing to clean up, so Ctrl-C simply ends it.

    An exception would do less well: one within NumPy's import comes out as an ImportError.
    """
    import signal

    usual = signal.getsignal(signal.SIGINT)  # a job in the background ignores the signal
    abrupt = _end_now if usual is signal.default_int_handler else usual
    signal.signal(signal.SIGINT, abrupt)
    from relaylite import cli

    _buffer_stdout()
    signal.signal(signal.SIGINT, usual)
    status = cli.main()
    signal.signal(signal.SIGINT, abrupt)
    return status


def _end_now(*_: object) -> None:
    os._exit(_INTERRUPTED)


def _buffer_stdout() -> None:
    """Under PYTHONUNBUFFERED, Python silently drops the rest of a write that was cut short."""
    stream = sys.stdout
    if isinstance(stream, io.TextIOWrapper) and isinstance(raw := stream.buffer, io.FileIO):
        whole = io.BufferedWriter(io.FileIO(raw.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(whole, stream.encoding, stream.errors, line_buffering=True)


if __name__ == "__main__":
    sys.exit(main())
