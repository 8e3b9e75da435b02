"""One member as traced code sees it: its state and its settings, as one pytree."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from gridtrain import jaxprs
from gridtrain.task.contract import HParams, State, Transform
from gridtrain.task.trees import ByIdentity


@jax.tree_util.register_pytree_node_class
class MemberSettings(Mapping[str, Any]):
    """All of a member's settings by key. The seed and the traced ones are the pytree's leaves."""

    def __init__(self, static: Mapping[str, Any], hparams: HParams) -> None:
        """`static` has the plain values of any one member of the group."""
        self.static, self.hparams = static, hparams

    @classmethod
    def shapes(cls, static: Mapping[str, Any], traced: Iterable[str]) -> "MemberSettings":
        """Settings to trace with, which have a shape in place of each leaf."""
        seed = jax.ShapeDtypeStruct((), np.uint32)
        scalar = jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(float))
        return cls(static, HParams(seed, dict.fromkeys(traced, scalar)))

    def __getitem__(self, key: str) -> Any:
        if key == "seed":
            return self.hparams.seed
        if key in self.hparams.values:  # weakly typed, so that like a float it widens no array
            return jax.lax.full_like(0.0, self.hparams.values[key])
        return self.static[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.static)

    def __len__(self) -> int:
        return len(self.static)

    def as_dict(self) -> dict[str, Any]:
        """The same settings, with each traced one converted now and not when it is read."""
        return {**self.static, **{key: self[key] for key in (*self.hparams.values, "seed")}}

    def tree_flatten(self) -> tuple[tuple[HParams], ByIdentity]:
        return (self.hparams,), ByIdentity(self.static)

    @classmethod
    def tree_unflatten(cls, static: ByIdentity, children: tuple[HParams]) -> "MemberSettings":
        return cls(static.value, *children)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Member:
    """The first argument of a step, and of every function that scores a member."""

    state: State
    settings: MemberSettings
    data: Any = None
    """A `Program`'s `data`."""
    transform: Transform | None = field(default=None, metadata={"static": True})
    """A transformation to apply to a `Task`'s model, such as the engine's rewrite for CPU."""

    def replace(self, **changes: Any) -> "Member":
        """A copy with other values for some fields."""
        return dataclasses.replace(self, **changes)


def traced_keys_behind(jaxpr: Any, member: Member) -> list[set[str]]:
    """For each result of a function of `(member, ...)`, the traced settings that flow into it."""
    hparams = member.settings.hparams
    unnamed = [None] * len(jax.tree.leaves((member.state, hparams.seed)))
    found = jaxprs.sources(jaxpr, [*unnamed, *sorted(hparams.values)])
    return [set(each.inputs - {None}) for each in found]
