"""`python -m gridtrain`."""

import sys

from gridtrain.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
