"""What the data asks of a model's inputs and outputs."""

import math

import jax

from gridtrain.data.prepared import Prepared


def model_sizes(data: Prepared, ignore_label: int | None) -> dict[str, int]:
    """How many inputs and outputs a model needs for this data."""

    def largest(side: int, but: int | None = None) -> int:
        arrays = (jax.tree.leaves(split[side])[0] for split in data.pairs.values())
        return max(int(each.max(where=each != but, initial=0)) for each in arrays)

    inputs, targets = (jax.tree.leaves(side) for side in data.pairs["train"])
    outputs = data.dataset.classes
    if outputs is None and data.has_labels:
        outputs = max(2, 1 + largest(1, but=ignore_label))
    are_tokens = len(inputs) == 1 and inputs[0].dtype.kind in "iu"
    return {
        "inputs": sum(math.prod(leaf.shape[1:]) for leaf in inputs),
        "outputs": outputs or sum(math.prod(leaf.shape[1:]) for leaf in targets),
        "vocabulary": 1 + largest(0) if are_tokens else 0,
    }
