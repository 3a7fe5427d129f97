"""`python -m relaylite`."""

import sys

from relaylite.cli import main

if __name__ == "__main__":
    sys.exit(main())
