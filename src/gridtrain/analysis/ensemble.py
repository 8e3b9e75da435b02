"""Several trained members as one model."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.analysis.predictor import Predictor
from gridtrain.analysis.trained import Trained


class Ensemble(Predictor):
    """Several trained members that predict as one model. `Results.ensemble` makes one.

    Attributes:
        members: The members that are averaged, each as `Results.load` returns it.

    Examples:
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

    _averages = True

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

    @property
    def _members(self) -> Sequence[Trained]:
        return self.members

    def __repr__(self) -> str:
        return f"<ensemble of {len(self.members)} members>"
