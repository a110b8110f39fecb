"""`python -m iebench.tools` is the `iebench` command."""

import sys

from iebench.tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
