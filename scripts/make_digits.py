"""Regenerate the built-in digits from scikit-learn's copy of the UCI data.

    pip install scikit-learn
    python scripts/make_digits.py [OUT]

The file is a plain .npy, a row per image: 64 pixels from 0 to 16, then the digit. It has no
timestamp and no compression, so its bytes do not depend on when or where it is made.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

SHIPPED = Path(__file__).parents[1] / "src" / "gridtrain" / "presets" / "digits.npy"


def main() -> None:
    parser = argparse.ArgumentParser(description="Regenerate the built-in digits.")
    parser.add_argument("out", nargs="?", type=Path, default=SHIPPED, help="the file to write")
    out = parser.parse_args().out
    table = np.column_stack(load_digits(return_X_y=True)).astype(np.uint8, order="C")
    with out.open("wb") as file:
        np.lib.format.write_array(file, table, version=(1, 0))
    print(f"Wrote {len(table):,} digits to {out}")


if __name__ == "__main__":
    main()
