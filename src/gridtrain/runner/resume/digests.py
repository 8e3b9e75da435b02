"""Digests of the user's code and data, as a fingerprint stores them."""

import ast
import contextlib
import hashlib
import inspect
import textwrap
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from gridtrain import jaxprs
from gridtrain.data.splits import count_bytes
from gridtrain.errors import InputError
from gridtrain.grid.ids import digest, is_json
from gridtrain.jax_config import is_key, x64_if
from gridtrain.jaxprs.operations import equations
from gridtrain.runner.resume import host_code
from gridtrain.task.contract import Learner
from gridtrain.task.info import Part, TaskInfo
from gridtrain.task.sharing.traces import trace_call
from gridtrain.task.sharing.variants import Variant

STEP = "gradient or training step"
"""The part of a `Task` that shows what no forward pass does, such as a `jax.custom_vjp`'s rule."""
EVALUATION = "score of a whole batch"
"""The part of a `Task` that shows what a trace on two rows does not, as of a batch's top tenth."""

LATER = {
    "step": "training step for a loader's later batches",
    "evaluate": "evaluation of a loader's later batches",
}
"""The parts that show what code does only on other shapes, as when it cuts a long sequence."""

Sketch = list[list[float]]
"""For each array: its size, its norm, and a few random projections."""
_PERIOD = 8191
_DIRECTIONS = np.random.RandomState(0).normal(size=(_PERIOD, 4))
_ROUNDING = 1e-4
"""Arrays are the same if they differ by no more than about this share of their norm."""


def digest_parts(
    learner: Learner, info: TaskInfo, seeds: Collection[int], settings: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """For each part, such as the model or the data, those of these digests that it has.

    - `content`: text that stands for its values.
    - `trace`, `source`: of its jaxpr, and of its text, which is empty for a library's own.
    - `constants`: of arrays that the trace does not show.
    - `sketch`: of arrays drawn from a seed. It is compared in place of `content`.
    - `host`: of Python code that runs on the host, from `host_code.digest`.
    - `name`, `loaders`: the data's name, and the `survey` of each split that is a loader.
    """
    with x64_if(learner.x64):
        parts = {name: _digests(part, settings) for name, part in info.parts(seeds).items()}
        # In any other task, the step and the evaluation are the user's, and are parts already.
        if "model" in parts:
            parts[STEP] = _trace_digests(learner.step_jaxpr)
            if info.rows_together:
                parts[EVALUATION] = _trace_digests(_evaluation_jaxpr(learner))
    return parts


def digest_later_calls(variant: Variant) -> dict[str, dict[str, Any]]:
    """Two more parts for a task with a loader: its traces on the other shapes of batch."""
    traces: dict[str, list[Any]] = {part: [] for part in LATER.values()}
    for call in variant.later:
        with contextlib.suppress(InputError), x64_if(variant.program.x64):
            jaxpr, _ = trace_call(variant.program, call, None, is_variant=False)
            traces[LATER[call.function]].append(jaxpr)
    return {
        part: {"trace": digest(" ".join(map(jaxprs.digest, own))), **_callback_digests(own)}
        for part, own in traces.items()
    }


def is_built_in(info: TaskInfo) -> bool:
    """Whether all of a task's code is gridtrain's own, or one of Optax's functions as it is."""
    parts = info.parts(()).values()
    code = [each for part in parts for each in (*part.written_as, *part.on_host) if each]
    return all(map(_is_of_library, code))


def _is_of_library(code: Any) -> bool:
    # A closure or an instance may hold anything, whatever its module is.
    is_named = inspect.isclass(code) or (inspect.isfunction(code) and "<" not in code.__qualname__)
    return is_named and code.__module__.partition(".")[0] in ("gridtrain", "optax")


def without_traces(parts: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """The parts' digests, but for those of their code."""
    return {
        name: {kind: value for kind, value in part.items() if kind != "trace"}
        for name, part in parts.items()
    }


def _evaluation_jaxpr(learner: Learner) -> Any:
    """Of the largest batch, in an evaluation whose batches do not depend on the memory."""
    batch = max((each.batch for each in learner.evaluation.batches(0)), key=count_bytes)
    member = learner.state_shape, learner.hparams_shape, learner.shared
    return jax.make_jaxpr(learner.evaluate)(*member, batch)


def _digests(part: Part, settings: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"content": part.content, "name": part.name, "loaders": part.loaders}
    found |= {"constants": part.constants or None, "sketch": _sketch(part.drawn) or None}
    if part.function:
        found |= _trace_digests(jax.make_jaxpr(part.function)(*part.arguments))
        found["source"] = _source_digest(*part.written_as)
    elif part.on_host:
        objects = [settings[key] for key in sorted(part.host_keys) if not is_json(settings[key])]
        found["host"] = host_code.digest(*part.on_host, *objects)
    return {kind: value for kind, value in found.items() if value is not None}


def _trace_digests(jaxpr: Any) -> dict[str, Any]:
    """Of a trace, and of any Python code that hands it values."""
    return {"trace": jaxprs.digest(jaxpr), **_callback_digests([jaxpr])}


def _callback_digests(traces: Iterable[Any]) -> dict[str, Any]:
    names = ("pure_callback", "io_callback")
    calls = [e for jaxpr in traces for e in equations(jaxpr) if e.primitive.name in names]
    functions = [each.params["callback"].callback_func for each in calls]
    # The callback of `equinox.error_if` only raises, and it holds a traceback.
    functions = [f for f in functions if getattr(f, "__module__", None) != "equinox._errors"]
    if functions and any(each.outvars for each in calls):
        return {"host": host_code.digest(*functions)}
    return {}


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

    Where another version traces a part differently, this shows whether it has been edited too.
    """
    hashed = hashlib.sha256()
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
        hashed.update(text.encode())
    return hashed.hexdigest()[:16]
