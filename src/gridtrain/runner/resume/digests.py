"""Digests of the user's code and data, as a fingerprint stores them."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from gridtrain import jaxprs
from gridtrain.jax_config import x64_if
from gridtrain.task.contract import Learner
from gridtrain.task.info import Part, TaskInfo
from gridtrain.task.trees import is_key

STEP = "gradient or training step"
"""The part that shows what no forward pass does, such as the rule of a `jax.custom_vjp`."""

Sketch = list[list[float]]
"""For each array: its size, its norm, and a few random projections."""
_PERIOD = 8191
_DIRECTIONS = np.random.RandomState(0).normal(size=(_PERIOD, 4))
_ROUNDING = 1e-4
"""Arrays are the same if they differ by no more than about this share of their norm."""


def digest_parts(
    learner: Learner, info: TaskInfo, seeds: Collection[int]
) -> dict[str, dict[str, Any]]:
    """For each part, those of the digests in docs/format.md that it has."""
    with x64_if(learner.x64):
        parts = {name: _digests(part) for name, part in info.parts(seeds).items()}
    return parts | {STEP: {"trace": jaxprs.digest(learner.step_jaxpr)}}


def _digests(part: Part) -> dict[str, Any]:
    found: dict[str, Any] = {"content": part.content, "name": part.name}
    found |= {"constants": part.constants or None, "sketch": _sketch(part.drawn) or None}
    if part.function:
        jaxpr = jax.make_jaxpr(part.function)(*part.arguments)
        # A trace does not show what the host hands it, and a sketch of its results does.
        if not (found["sketch"] and jaxprs.calls_host(jaxpr)):
            found["trace"] = jaxprs.digest(jaxpr)
        found["source"] = _source_digest(*part.written_as)
    elif part.written_as:  # it runs on the host, so its text is all that there is to go by
        found["content"] = f"{part.content} {_source_digest(*part.written_as)}"
    return {kind: value for kind, value in found.items() if value is not None}


def _sketch(tree: Any) -> Sketch:
    """Unlike a hash, it hardly moves when another processor rounds the last bits differently."""
    sketch = []
    for leaf in jax.tree.leaves(tree):
        flat = np.ravel(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        flat = np.append(flat.real, flat.imag) if np.iscomplexobj(flat) else flat
        values = np.nan_to_num(flat.astype(float), nan=1, posinf=2, neginf=-2)
        folded = np.pad(values, (0, -len(values) % _PERIOD)).reshape(-1, _PERIOD).sum(0)
        sketch.append(
            [len(values), float(np.linalg.norm(values)), *(folded @ _DIRECTIONS).tolist()]
        )
    return sketch


def is_close(old: Sketch, new: Sketch) -> bool:
    """Whether two sketches are of the same arrays, to rounding."""
    if [each[0] for each in old] != [each[0] for each in new]:
        return False
    before, after = np.array(old), np.array(new)
    return bool((abs(before - after) <= _ROUNDING * before[:, 1:2]).all())


def _source_digest(*functions: Any) -> str:
    """A digest of the user's source text, without its comments and layout.

    It stands in for the traced digest across JAX versions, which trace the same code differently.
    """
    digest = hashlib.sha256()
    for function in functions:
        function = getattr(function, "func", function)
        package = (getattr(function, "__module__", None) or "").partition(".")[0]
        if function is None or package in ("gridtrain", "jax", "flax", "optax", "keras"):
            continue
        try:
            text = textwrap.dedent(inspect.getsource(function))
        except (OSError, TypeError):
            continue
        try:
            text = ast.unparse(ast.parse(text))
        except SyntaxError:  # a lambda comes with the rest of its line
            text = "".join(text.split())
        digest.update(text.encode())
    return digest.hexdigest()[:16]
