"""Several trained members as one model."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp

from gridtrain.analysis.trained import Trained
from gridtrain.task.models.heads import Head, is_single


class Ensemble:
    """Several trained members that predict as one model. `Results.ensemble` makes one.

    Attributes:
        members: The members that are averaged, each as `Results.load` returns it.

    Example:
        >>> import numpy as np
        >>> import gridtrain as gt
        >>> x = np.linspace(-1, 1, 32, dtype=np.float32)[:, None]
        >>> task = gt.Task(train=(x, (x[:, 0] > 0).astype(int)))
        >>> results = gt.run(task, gt.Grid(seed=[0, 1]), lr=0.1, steps=20, quiet=True)
        >>> ensemble = results.ensemble()
        >>> ensemble.predict_each(x).shape
        (2, 32, 2)
        >>> ensemble.predict(x).shape
        (32, 2)
        >>> ensemble.classify([[-0.9], [0.9]]).tolist()
        [0, 1]
    """

    def __init__(self, members: Sequence[Trained]) -> None:
        self.members = list(members)

    def predict_each(self, inputs: Any) -> Any:
        """Runs every member on the inputs.

        Args:
            inputs: A row for each example. Raw inputs are prepared as they were in training.

        Returns:
            The outputs, of shape [members, rows, ...], in the order of `members`.
        """
        outputs = [member.predict(inputs) for member in self.members]
        return jax.tree.map(lambda *each: np.stack(each), *outputs)

    def predict(self, inputs: Any) -> Any:
        """Averages the members' outputs.

        Args:
            inputs: As for `predict_each`.

        Returns:
            The mean, of shape [rows, ...]. If the members return logits, their probabilities are
            averaged, and the result is the logits of that average.
        """
        return self._combined(inputs)[0]

    def classify(self, inputs: Any) -> np.ndarray:
        """Picks the class with the highest averaged output.

        Args:
            inputs: As for `predict_each`.

        Returns:
            Each row's label, as it was written in the data.
        """
        return self.members[0]._labels(*self._combined(inputs))

    def _combined(self, inputs: Any) -> tuple[Any, Head | None]:
        """The ensemble's outputs, and whether they are logits or probabilities, if either."""
        outputs, heads = zip(*(m._with_head(inputs) for m in self.members), strict=True)
        if set(heads) in ({Head.SOFTMAX}, {Head.SIGMOID}) or None in heads:
            head = None if None in heads else heads[0]
            return jax.tree.map(lambda *each: np.mean(each, axis=0), *outputs), head
        logits = np.stack([head.logits(each) for head, each in zip(heads, outputs, strict=True)])
        if is_single(outputs[0]):
            return logsumexp(log_expit(logits), 0) - logsumexp(log_expit(-logits), 0), Head.LOGITS
        mean = logsumexp(log_softmax(logits, -1), 0) - np.log(np.float32(len(logits)))
        return mean, Head.LOGITS

    def __repr__(self) -> str:
        return f"<ensemble of {len(self.members)} members>"
