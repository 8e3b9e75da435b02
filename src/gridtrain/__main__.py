"""`python -m gridtrain` and the `gridtrain` script."""

import sys

from gridtrain.garbage import collect_rarely


def start() -> None:
    """Runs the command line as a process of its own."""
    collect_rarely()  # before the imports
    from gridtrain.cli.main import main

    sys.exit(main())


if __name__ == "__main__":
    start()
