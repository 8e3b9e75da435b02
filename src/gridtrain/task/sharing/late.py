"""A call whose shapes only a loader showed, after the program's arguments had been settled.

Its constants may follow those shapes, as `beta / len(batch)` does. So the host supplies them. Its
operations may too, as under `if len(batch) <= k`. So each member takes the branch of its own trace.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.jaxprs.dividing import Divisors
from gridtrain.jaxprs.lifting import Choice, Constant, outline, run_with
from gridtrain.task.sharing.slots import Slots
from gridtrain.task.sharing.traces import Trace


class LateCall:
    """One function of a merged program, for one shape of batch."""

    def __init__(self, traces: Iterable[Trace]) -> None:
        """There is a trace for each variant, in the order of their numbers."""
        found: dict[Hashable, tuple[Trace, dict[int, tuple[Constant, ...]]]] = {}
        for number, trace in enumerate(traces):
            _, rows = found.setdefault(_form(trace), (trace, {}))
            rows[number] = outline(trace.jaxpr).constants
        self._branches = {form: _Branch(*each) for form, each in found.items()}

    def holds(self, trace: Trace) -> bool:
        """Whether what has been compiled can run another variant's trace."""
        branch = self._branches.get(_form(trace))
        return branch is not None and branch.slots.hold(outline(trace.jaxpr).constants)

    def add(self, trace: Trace) -> None:
        """Takes in the variant with the next number."""
        number = sum(len(each.rows) for each in self._branches.values())
        self._branches[_form(trace)].rows[number] = outline(trace.jaxpr).constants

    def run(self, number: jax.Array, inputs: Sequence[Any]) -> Any:
        """The results for the variant with this number."""
        branches = [*self._branches.values()]
        functions = [each.function(number) for each in branches]
        if len(functions) == 1:
            return functions[0](inputs)

        def place(number: int) -> np.int32:
            return np.int32([number in each.rows for each in branches].index(True))

        return jax.lax.switch(_from_host(place, number), functions, inputs)


def _form(trace: Trace) -> Hashable:
    return trace.results, outline(trace.jaxpr).structure


class _Branch:
    """The variants whose traces differ only in constants. `rows` has those by variant."""

    def __init__(self, trace: Trace, rows: dict[int, tuple[Constant, ...]]) -> None:
        self._trace, self.rows, self.slots = trace, rows, Slots([*rows.values()])

    def _constants(self, number: int) -> tuple[Constant, ...]:
        # Under vmap every member runs every branch.
        return self.rows.get(number, outline(self._trace.jaxpr).constants)

    def _words(self, number: int) -> dict[str, np.ndarray]:
        """A variant's constants. A callback's thread would narrow those of 64 bits."""
        arrays = self.slots.arrays(self._constants(number)).items()
        return {name: x[..., None].view(np.uint32) if _is_wide(x) else x for name, x in arrays}

    def function(self, number: jax.Array) -> Callable[[Sequence[Any]], Any]:
        """The trace as a function of its inputs, with one variant's constants."""

        def function_at(position: int) -> Callable[[int], Any]:
            return lambda number: self._constants(number)[position]

        first = self.slots.arrays(self._constants(0))
        words = _from_host(self._words, number) if first else {}
        given = {
            name: jax.lax.bitcast_convert_type(x, first[name].dtype) if _is_wide(first[name]) else x
            for name, x in words.items()
        }
        new = {
            position: given.get(str(source), Choice(number, function_at(position)))
            for position, source in self.slots.sources.items()
        }
        jaxpr, results = self._trace
        return lambda inputs: jax.tree.unflatten(results, run_with(jaxpr, inputs, new, Divisors()))


def _from_host(look_up: Callable[[int], Any], number: jax.Array) -> Any:
    """`look_up(number)` when the program runs, as a sampler adds variants after the compile."""

    def for_each(numbers: Any) -> Any:
        found = map(look_up, np.ravel(numbers).tolist())
        return jax.tree.map(
            lambda *arrays: np.reshape(arrays, (*numbers.shape, *arrays[0].shape)), *found
        )

    return jax.pure_callback(for_each, look_up(0), number, vmap_method="expand_dims")


def _is_wide(array: np.ndarray) -> bool:
    return array.dtype.itemsize == 8 and array.dtype.kind != "c"
