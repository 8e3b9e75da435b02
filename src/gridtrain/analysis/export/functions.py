"""Trained members as serialized JAX functions, for any number of rows."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from gridtrain.analysis.outputs import averaged
from gridtrain.errors import InputError
from gridtrain.jaxprs.rows import FEW, MANY, dependences, resized
from gridtrain.task.blame import blaming
from gridtrain.task.models.heads import Head
from gridtrain.task.trees import named_leaves

if TYPE_CHECKING:
    from gridtrain.analysis.trained import Trained

_PLATFORMS = ("cpu", "cuda", "tpu")


def serialized(
    members: Sequence["Trained"], examples: Sequence[Any], example_of: Sequence[int], averages: bool
) -> dict[str, bytearray]:
    """The content of model.jax and, for a classifier, of the functions that read its outputs.

    Args:
        members: Those to average.
        examples: Prepared inputs, for each way that the members prepare them.
        example_of: For each member, the index of its example. That is its argument of model.jax.
        averages: Whether they are an ensemble, whose logits are log-probabilities.
    """
    programs = [
        member.program(examples[at]) for member, at in zip(members, example_of, strict=True)
    ]
    heads: list[Head | None] = []

    def model(*inputs: Any) -> Any:
        results = []
        for member, (program, proved), at in zip(members, programs, example_of, strict=True):
            outputs = program(inputs[at])
            head = member.output_kind.head(outputs, proved)
            results.append((member.encoder.in_own_units(outputs), head))
        outputs, head = averaged(results) if averages else results[0]
        heads.append(head)
        return _in_plain_containers(outputs)

    with blaming("exporting the model"):
        exported = _for_any_rows(model, examples)
        files = {"model.jax": exported.serialize()}
    outputs, kind = (
        jax.tree.unflatten(exported.out_tree, exported.out_avals),
        members[0].output_kind,
    )
    readers = {"classify.jax": kind.class_indices, "probabilities.jax": kind.probabilities}
    for name, read in readers.items() if kind.are_classes(outputs) else ():
        try:
            files[name] = _exported(lambda x, read=read: read(x, heads[-1]), [outputs]).serialize()
        except InputError:  # the member does not answer that question either
            continue
    return files


def _in_plain_containers(outputs: Any) -> Any:
    """A class of the user's, such as a named tuple, becomes a dict. No export can import it."""
    if type(outputs) is dict:
        return {name: _in_plain_containers(each) for name, each in outputs.items()}
    if type(outputs) in (tuple, list):
        return type(outputs)(map(_in_plain_containers, outputs))
    return outputs if outputs is None or isinstance(outputs, jax.Array) else named_leaves(outputs)


def _exported(function: Callable[..., Any], shapes: Sequence[Any]) -> jax.export.Exported:
    return jax.export.export(jax.jit(function), platforms=_PLATFORMS)(*shapes)


def _for_any_rows(model: Callable[..., Any], examples: Sequence[Any]) -> jax.export.Exported:
    """Code that needs its number of rows, as `len(x)` does, is exported for one row and mapped."""
    rows: Any = jax.export.symbolic_shape("rows")[0]
    shapes = resized(tuple(examples), rows)
    try:
        return _exported(model, shapes)
    except (TypeError, ValueError, NotImplementedError) as error:
        if not _keeps_rows_apart(model, examples):
            raise InputError(
                "the model cannot be exported for any number of rows: it needs that number as a "
                f"Python integer, and its rows affect each other ({error}). Write x.shape[0] for "
                "len(x)."
            ) from error

    def one(*row: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[0], model(*jax.tree.map(lambda x: x[None], row)))

    return _exported(jax.vmap(one), shapes)


def _keeps_rows_apart(model: Callable[..., Any], examples: Sequence[Any]) -> bool:
    few, many = (jax.make_jaxpr(model)(*resized(tuple(examples), rows)) for rows in (FEW, MANY))
    has_rows = all(aval.shape[:1] == (MANY,) for aval in many.out_avals)
    if not has_rows or any(each[:2] != ("rows", 0) for each in dependences(few, many)):
        return False
    # Some operations may or may not reach other rows. Made-up rows can show that one does.
    random = np.random.RandomState(0)
    inputs = jax.tree.map(
        lambda like: random.uniform(0, 2, like.shape).astype(like.dtype),
        resized(tuple(examples), MANY),
    )
    alone, together = model(*jax.tree.map(lambda x: x[-1:], inputs)), model(*inputs)
    pairs = zip(jax.tree.leaves(alone), jax.tree.leaves(together), strict=True)
    return all(np.allclose(one[0], every[-1], 1e-2, 1e-3) for one, every in pairs)
