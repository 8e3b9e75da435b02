"""`python -m gridtrain` and the `gridtrain` script."""

import gc
import sys


def start() -> None:
    """Runs the command line as a process of its own."""
    # Importing and tracing make millions of objects that live to the end. Collecting among them
    # as often as Python does by default, and once more at exit, is a fifth of a short sweep.
    gc.set_threshold(1_000_000)
    from gridtrain.cli.main import main

    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    start()
