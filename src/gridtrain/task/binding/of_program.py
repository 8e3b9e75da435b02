"""The binding of a `Program`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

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
        keys, batched = {*keys, "seed", "steps"}, program.train is not None
        if batched:
            data = Task(train=program.train, val=program.val, test=program.test)
            self.load_data = DataBinding(data, None, (), loaded, whole=True)
            self.own_keys = (
                *self.own_keys,
                "batch_size",
                "batch_order",
                "epochs",
                "eval_batch_size",
                "eval_batches",
            )
            keys.add("batch_size")
        supplied = ("step",) if batched and program.data is None else ("step", "data")

        def on_state(part: str, function: Callable[..., Any]) -> KeyedFunction:
            return KeyedFunction(
                part, function, keys, takes_state=True, supplied=supplied, batched=batched
            )

        self._functions = functions = Functions(
            KeyedFunction("init", program.init, keys, supplied=supplied),
            on_state("step", program.step),
            None if program.evaluate is None else on_state("evaluate", program.evaluate),
            splits.to_arrays(program.data, "the Program's data"),
        )
        _check_batches(program, functions)
        own = [each for each in (functions.init, functions.step, functions.evaluate) if each]
        super().__init__(own, keys, self.load_data.functions if self.load_data else ())
        if batched:
            self.filled["batch_size"] = MEMBER_KEYS["batch_size"].default
            # A function that takes one of these has its own idea of what it means.
            self.own_keys = set(self.own_keys) - (self.routed & {"batch_order", "epochs"})
            self.pinned = tuple(self.routed & {"epochs"})

    def program(self, settings: MemberSettings, reuse: Reuse) -> BoundProgram:
        data = self.data(settings.static) if self.load_data else None
        own = self.own(settings.static)
        return Stepwise(self._functions, settings, own, data, reuse).program()

    def restore(self, settings: Mapping[str, Any], fill: Callable[[Any], Any]) -> Any:
        return self._functions.restore(settings, fill)


def _check_batches(program: Program, functions: Functions) -> None:
    """Refuses data that nothing would read."""
    if program.train is not None and not functions.step.batch_parts:
        raise InputError(
            f"the Program has train, and {functions.step.name} has no argument left for a batch. "
            "Write it as step(state, batch)."
        )
    for name in ("val", "test"):
        if getattr(program, name) is None:
            continue
        if program.train is None:
            raise InputError(f"the Program has {name} and no train. Give it train=, or use data=.")
        if not (functions.evaluate and functions.evaluate.batch_parts):
            raise InputError(
                f"the Program has {name}, and nothing to read it. Give it evaluate(state, batch)."
            )
