"""What a group's members cost: their parameters, and the examples that a step reads."""

import jax

from gridtrain.jax_config import x64_if
from gridtrain.plan.group import Group
from gridtrain.store.info import Size
from gridtrain.task.trees import is_float, named_leaves


def size_of(group: Group) -> Size:
    """Parameters are the floats under a name `params`, frozen or not, outside any optimizer."""
    arrays = named_leaves(group.learner.state_shape) | (group.learner.shared.weights or {})
    own = {
        name: x
        for name, x in arrays.items()
        if "params" in name.split("/")[:-1] or name == "params"
    }
    depth = min((name.split("/").index("params") for name in own), default=0)
    sizes = [
        x.size
        for name, x in own.items()
        if name.split("/").index("params") == depth and is_float(x)
    ]
    return Size(parameters=int(sum(sizes)) or None, examples_per_step=_examples_per_step(group))


def _examples_per_step(group: Group) -> float | None:
    binding = group.binding
    if not (binding.load_data and binding.has_batches):
        return None
    data = binding.data(group.spec.settings)
    with x64_if(group.learner.x64):
        stacks = [jax.tree.leaves(stack)[0].shape for stack in group.learner.source.batch_shape()]
        if data.train_form != "stream":
            return sum(batches * rows for batches, rows, *_ in stacks)
        rows = data.surveys["train"].get("batch_rows", stacks[0][1])  # a last batch may be short
    return rows * sum(batches for batches, *_ in stacks)
