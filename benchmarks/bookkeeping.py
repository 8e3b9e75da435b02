"""What gridtrain itself costs for each member: one step of a program that does nothing, at scale.

It exits with 1 if a grid needs 2 GB, or if a member costs a quarter more than in the grid before.
"""

import argparse
import json
import math
import sys
import tempfile

from runners.process import measure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10**4, 10**5, 10**6])
    before, missed = math.inf, False
    for members in sorted(parser.parse_args().sizes):
        with tempfile.NamedTemporaryFile("r") as out, tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "runners.idle", out.name, members]
            whole, _ = measure(command, cache, ours=True)
            found = json.load(out)
        each = found["seconds"] / members
        passed = found["peak"] < 2e9 and each <= 1.25 * before
        print(
            f"{'pass' if passed else 'MISS'}: {members:>9,} members take {whole:.1f} s and "
            f"{found['peak'] / 1e6:,.0f} MB, at {each * 1e6:.0f} µs each without imports",
            flush=True,
        )
        before, missed = each, missed or not passed
    return missed


if __name__ == "__main__":
    sys.exit(main())
