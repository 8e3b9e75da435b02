"""What one trained member and an ensemble have in common: classes, probabilities and export."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from gridtrain.analysis.outputs import averaged
from gridtrain.jax_config import x64_if
from gridtrain.task.models.heads import Head

if TYPE_CHECKING:
    from gridtrain.analysis.trained import Trained


class Predictor(ABC):
    """One model, made of one trained member or of several."""

    _averages = False

    @property
    @abstractmethod
    def _members(self) -> Sequence["Trained"]: ...

    @property
    def classes(self) -> np.ndarray | None:
        """A classifier's labels as the data has them, in the order of `predict_proba`. Or None."""
        return self._members[0].output_kind.classes

    def predict(self, inputs: Any) -> Any:
        """Runs the model in evaluation mode.

        Args:
            inputs: A row for each example. Raw inputs are prepared as they were in training.

        Returns:
            The outputs, of shape [rows, ...]. Those of an ensemble are its members' mean. If they
            return logits, their probabilities are averaged, and it returns the logits of that.
        """
        return self._with_head(inputs)[0]

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Gives a classifier's probabilities, whether the model returns those or logits.

        Args:
            inputs: As for `predict`.

        Returns:
            An array of shape [rows, classes], with a column for each of `classes`.

        Examples:
            >>> import numpy as np
            >>> import gridtrain as gt
            >>> x = np.linspace(-1, 1, 32, dtype=np.float32)[:, None]
            >>> task = gt.Task(data=(x, np.where(x[:, 0] > 0, "up", "down")))
            >>> results = gt.run(task, lr=0.1, steps=50, quiet=True)
            >>> member = results.load(results.best)
            >>> member.classes.tolist(), member.predict_proba([[0.9]]).round().tolist()
            (['down', 'up'], [[0.0, 1.0]])
        """
        first = self._members[0]
        with x64_if(first.is_double):
            return np.array(first.output_kind.probabilities(*self._with_head(inputs)))

    def classify(self, inputs: Any) -> np.ndarray:
        """Picks the likeliest class.

        Args:
            inputs: As for `predict`.

        Returns:
            Each row's label, as it was written in the data.
        """
        kind = self._members[0].output_kind
        with x64_if(self._members[0].is_double):
            indices = np.array(kind.class_indices(*self._with_head(inputs)), int)
        return indices if kind.labels is None else np.array(kind.labels)[indices]

    def export(self, folder: str | os.PathLike[str], inputs: Any = None) -> Path:
        """Writes a folder that predicts without gridtrain. docs/export.md describes its files.

        Args:
            folder: A new or empty folder, or an earlier export to replace.
            inputs: A few rows, as for `predict`, if the model is to take another shape than it was
                trained on. A member that an earlier version stored may need them too.

        Returns:
            The folder.
        """
        from gridtrain.analysis.export.folder import write_export

        return write_export(self._members, Path(folder).expanduser(), inputs, self._averages)

    def _with_head(self, inputs: Any) -> tuple[Any, Head | None]:
        """The outputs, and their head if they are logits or probabilities of classes."""
        results = [member.outputs_and_head(inputs) for member in self._members]
        with x64_if(self._members[0].is_double):
            outputs, head = averaged(results) if self._averages else results[0]
            return jax.tree.map(np.array, outputs), head
