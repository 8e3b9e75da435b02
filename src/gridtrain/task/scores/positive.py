"""Which of two classes the binary metrics, such as F1 and precision, are about."""

from typing import Any, NamedTuple

import numpy as np

from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError


class Positive(NamedTuple):
    """One of the two classes."""

    index: int  # type: ignore[assignment]
    label: Any
    """As the data writes it."""


def choose(data: Prepared, stated: Any) -> Positive:
    """The class that `data.positive` names. By default it is 1 or true, or else the rarer."""
    encoder = data.dataset.encoder
    labels = encoder.labels if encoder and encoder.labels else (0, 1)
    spellings = [_spelled(label) for label in labels[:2]]
    if stated is not None and _spelled(stated) not in spellings:
        raise InputError(
            f"data.positive={stated}: the data has no such class. Choose {labels[0]} or "
            f"{labels[1]}."
        )
    wanted = "1" if stated is None else _spelled(stated)
    if wanted in spellings:
        index = spellings.index(wanted)
    else:  # over all the splits, so that every fold chooses the same
        targets = np.concatenate([np.ravel(split[1]) for split in data.pairs.values()])
        index = int((targets == 1).sum() <= (targets == 0).sum())
    return Positive(index, labels[index])


def _spelled(label: Any) -> str:
    """The command line makes a number or a bool of any label that looks like one."""
    text = str(label)
    return {"true": "1", "false": "0", "1.0": "1", "0.0": "0"}.get(text.lower(), text)
