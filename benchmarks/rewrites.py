"""What each rewrite for CPU gains: gridtrain with all of them, against it without that one.

A rewrite of the step is judged by the steady rate, and one of the init by the whole process of a
sweep of over ten seconds, with a cold cache. It exits with 1 if a rewrite gains under a tenth on
every workload.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any
from unittest import mock

from runners.process import measure

LEAST_GAIN = 1.1
WORKLOADS = {
    "convolutions": ("cnn", "cnn:vmap"),
    "pooling": ("cnn",),
    "products": ("tiny", "mid", "wide", "transformer"),
    "transposed": ("tiny", "mid", "wide", "transformer"),
    "draws": ("dropout",),
    "bits": ("digits-256", "transformer", "mixed"),
}
"""A colon names a layout."""
LONG_STEPS = {"digits-256": 6000, "transformer": 900, "mixed": 4000}


@contextlib.contextmanager
def without(rewrite: str | None) -> Iterator[None]:
    """Weights are only held transposed for their products' sake, so they go with those."""
    from gridtrain.engine.cpu_rewrites import convolutions, draws, products, seeding

    def all_but(word: str, rule: Any = convolutions._replacement) -> Any:
        return lambda equation: None if word in equation.primitive.name else rule(equation)

    changes = {
        "convolutions": (convolutions, {"_replacement": all_but("conv")}),
        "pooling": (convolutions, {"_replacement": all_but("window")}),
        "products": (products, {"weight_shapes": lambda _: (), "product": lambda *_: None}),
        "transposed": (products, {"weight_shapes": lambda _: ()}),
        "draws": (draws, {"unrolled": lambda _: None}),
        "bits": (seeding, {"with_bits_from_numpy": lambda learner, *_: learner}),
    }
    with contextlib.ExitStack() as stack:
        if rewrite:
            module, names = changes[rewrite]
            stack.enter_context(mock.patch.multiple(module, **names))
        yield


def steady_rate(name: str, rewrite: str | None, steps: int | None = None, **keys: Any) -> float:
    from runners import ours, workloads

    workload = workloads.WORKLOADS[name]
    with without(rewrite):
        return ours.gridtrain(replace(workload, steps=steps or workload.steps), **keys)[1]


def speed(workload: str, judged: str, rewrite: str | None) -> float:
    if judged != "bits":
        name, _, layout = workload.partition(":")
        return steady_rate(name, rewrite, layout=layout or "auto", keep="none", report=False)
    code = (
        f"import rewrites; rewrites.steady_rate({workload!r}, {rewrite!r}, {LONG_STEPS[workload]})"
    )
    with tempfile.TemporaryDirectory() as cache:
        return 1 / measure([sys.executable, "-c", code], cache, ours=True)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewrites", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--repeats", type=int, default=3)
    flags, is_idle = parser.parse_args(), False
    for rewrite in flags.rewrites:
        gains = []
        for workload in (w for w in WORKLOADS[rewrite] if not flags.only or w in flags.only):
            turns = [
                speed(workload, rewrite, None) / speed(workload, rewrite, rewrite)
                for _ in range(flags.repeats)
            ]
            gains.append(median(turns))
            span = f"{min(turns):.2f} to {max(turns):.2f}"
            print(f"{rewrite:14}{workload:13}{gains[-1]:.2f} times ({span})", flush=True)
        is_idle |= max(gains, default=LEAST_GAIN) < LEAST_GAIN
    return is_idle


if __name__ == "__main__":
    sys.exit(main())
