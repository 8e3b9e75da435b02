"""One step of a program that does nothing, so that all the cost is gridtrain's bookkeeping."""

import json
import math
import sys
import time
from pathlib import Path

import jax.numpy as jnp

import gridtrain as gt
from runners.process import own_peak


def sweep(members: int) -> dict[str, object]:
    """Two axes and a few seeds, with the store, the tables, the verdict and the report."""
    seeds = math.gcd(members, 4)
    configs = members // seeds
    rates = next(n for n in range(math.isqrt(configs), 0, -1) if configs % n == 0)
    program = gt.Program(
        init=lambda key: jnp.zeros(()),
        step=lambda state, lr, decay: state + lr + decay,
        evaluate=lambda state: {"loss": state},
    )
    run = gt.run  # the name loads on first use
    started = time.perf_counter()
    lr, decay = gt.linspace(0.1, 0.9, rates), gt.linspace(0.1, 0.9, configs // rates)
    grid = gt.Grid(lr=lr, decay=decay, seed=range(seeds))
    info = run(program, grid, steps=1, out="run", quiet=True).view.info
    seconds = time.perf_counter() - started
    if info["member_steps"] != members or not Path("run/report.html").exists():
        raise SystemExit(f"{info['member_steps']} of {members} members trained, or no report came")
    return {"seconds": seconds, "peak": own_peak()}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(sweep(int(sys.argv[2]))))
