"""Compiles a program with the options of XLA that suit its layout."""

import functools
import os
from typing import Any

import jax
import numpy as np

from gridtrain.engine import devices
from gridtrain.engine.layouts import Layout

_UNSOUND_PASS = "simplification after layout assignment"
"""In JAX 0.10 it can fold a transpose into a stack of products, on which XLA then aborts."""
# At the default level, XLA:CPU can take minutes over the random bits of a vmapped init. A step
# also compiles in half the time at this one, and runs no slower.
_CPU = {"xla_backend_optimization_level": 1, "xla_disable_hlo_passes": _UNSOUND_PASS}
# The widest vectors gain up to a fifth on long rows, and lose as much on short ones.
_LONG_ROWS = {"xla_cpu_prefer_vector_width": 512}
# Where a member takes a core alone, an order that needs little memory keeps more of it in cache.
_LARGE = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# Splitting an operation between threads costs more than it saves when every core is busy.
_SERIAL = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": f"{_UNSOUND_PASS},cpu-parallel-task-assigner",
}
# XLA's older kernels compile in under half the time, and a step then takes up to 1.6 times as long.
# Each part of a split program has a fixed cost too, and a group has three programs to compile.
_QUICK = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": max(1, devices.cores() // 3),
}
# Small products are faster in Eigen's kernels than in YNNPACK's.
_SMALL_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


def compile_for(layout: Layout, lowered: Any, *, quickly: bool = False) -> Any:
    """The executable of a program from `vectorize`. `quickly` is for one that is seldom run."""
    if layout.devices[0].platform != "cpu":
        return lowered.compile()
    options: dict[str, Any] = _CPU | (_SERIAL if layout.serial else {})
    options |= _LONG_ROWS if layout.has_long_rows else {}
    options |= _LARGE if layout.serial and layout.name == "loop" else {}
    options |= _QUICK if quickly or layout.is_brief else {}
    options |= _SMALL_PRODUCTS if layout.has_small_products else {}
    flags = os.environ.get("XLA_FLAGS", "")  # what the user has set there stays
    options = {name: value for name, value in options.items() if f"--{name}=" not in flags}
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:  # XLA drops options from time to time
            known = {name: value for name, value in options.items() if name not in str(error)}
            if known == options:
                raise
            options = known


@functools.cache
def generate_product_kernels() -> None:
    """Has Eigen's kernels generated, as the first step would do while every lane waited for it."""
    matrix = np.zeros((256, 256), np.float32)
    layout = Layout("loop", 1, devices.present()[:1], serial=True, has_small_products=True)
    compile_for(layout, jax.jit(jax.lax.dot).lower(matrix, matrix))(matrix, matrix)
