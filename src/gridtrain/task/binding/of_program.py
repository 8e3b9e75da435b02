"""The binding of a `Program`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax

from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.grid.keys import MEMBER_KEYS, PLACEMENT
from gridtrain.task.binding.datasets import DataBinding
from gridtrain.task.binding.own_code import OwnCodeBinding
from gridtrain.task.member import MemberSettings
from gridtrain.task.program import BoundProgram
from gridtrain.task.programs.functions import KeyedFunction
from gridtrain.task.programs.stepwise import Functions, Stepwise
from gridtrain.task.reuse import Reuse
from gridtrain.task.task import Program, Task


class ProgramBinding(OwnCodeBinding):
    """Binds a grid's keys to `init`, `step`, `evaluate` and the functions that make batches."""

    own_keys: Collection[str] = ("seed", "steps", "eval_every", *PLACEMENT)

    def __init__(
        self, program: Program, keys: Collection[str], loaded: dict[Any, Prepared]
    ) -> None:
        # A module can be called too, but it is a pytree of arrays.
        is_loaded = callable(program.data) and jax.tree_util.all_leaves([program.data])
        load, arrays = (program.data, None) if is_loaded else (None, program.data)
        keys, batched = {*keys, "seed", "steps"}, is_loaded or program.train is not None
        if batched:
            data = Task(train=program.train, val=program.val, test=program.test)
            self.load_data = DataBinding(data, load, (), loaded, whole=True)
            self.own_keys = (
                *self.own_keys,
                "batch_size",
                "batch_order",
                "epochs",
                "eval_batch_size",
                "eval_batches",
            )
            keys.add("batch_size")
        supplied = ("step",) if batched and arrays is None else ("step", "data")

        def on_state(part: str, function: Callable[..., Any]) -> KeyedFunction:
            return KeyedFunction(
                part, function, keys, takes_state=True, supplied=supplied, batched=batched
            )

        self._functions = functions = Functions(
            KeyedFunction("init", program.init, keys, supplied=supplied),
            on_state("step", program.step),
            None if program.evaluate is None else on_state("evaluate", program.evaluate),
            splits.to_arrays(arrays, "the Program's data"),
        )
        given = [name for name in ("train", "val", "test") if getattr(program, name) is not None]
        _check_batches(["train"] if is_loaded else given, functions)
        own = [each for each in (functions.init, functions.step, functions.evaluate) if each]
        super().__init__(own, keys, self.load_data.functions if self.load_data else ())
        if batched:
            self.filled["batch_size"] = MEMBER_KEYS["batch_size"].default
            # A function that takes one of these has its own idea of what it means.
            self.own_keys = set(self.own_keys) - (self.routed & {"batch_order", "epochs"})
            self.pinned = tuple(self.routed & {"epochs"})

    def program(self, settings: MemberSettings, reuse: Reuse) -> BoundProgram:
        data = self.data(settings.static) if self.load_data else None
        _check_batches(data.names if data else (), self._functions)
        own = self.own(settings.static)
        return Stepwise(self._functions, settings, own, data, reuse).program()

    def restore(self, settings: Mapping[str, Any], fill: Callable[[Any], Any]) -> Any:
        return self._functions.restore(settings, fill)


def _check_batches(names: Collection[str], functions: Functions) -> None:
    """Refuses splits that nothing would read."""
    if "train" in names and not functions.step.batch_parts:
        raise InputError(
            f"the Program has train, and {functions.step.name} has no argument left for a batch. "
            "Write it as step(state, batch)."
        )
    for name in ("val", "test"):
        if name not in names:
            continue
        if "train" not in names:
            raise InputError(f"the Program has {name} and no train. Give it train=, or use data=.")
        if not (functions.evaluate and functions.evaluate.batch_parts):
            raise InputError(
                f"the Program has {name}, and nothing to read it. Give it evaluate(state, batch)."
            )
