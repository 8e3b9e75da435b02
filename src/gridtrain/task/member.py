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

    def __init__(self, static: Mapping[str, Any], hparams: HParams, is_plain: bool = False) -> None:
        """
        Args:
            static: The plain values of one member of the group.
            hparams: The seed, and the values of the traced settings.
            is_plain: Whether even those settings read as plain values. Tracing with and without
                this shows whether the code treats a tracer as it does a float.
        """
        self.static, self.hparams, self.is_plain = static, hparams, is_plain

    @classmethod
    def shapes(
        cls, static: Mapping[str, Any], traced: Iterable[str], is_plain: bool = False
    ) -> "MemberSettings":
        """Settings to trace with, which have a shape in place of each leaf."""
        seed = jax.ShapeDtypeStruct((), np.uint32)
        scalar = jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(float))
        return cls(static, HParams(seed, dict.fromkeys(traced, scalar)), is_plain)

    def with_hparams(self, hparams: HParams) -> "MemberSettings":
        """The same settings, with other leaves."""
        return MemberSettings(self.static, hparams, self.is_plain)

    def rebind(self, member: "Member") -> "Member":
        """The member with these plain values, so that `jit` finds the trace that it has."""
        return member.replace(settings=self.with_hparams(member.settings.hparams))

    def is_tracer(self, key: str) -> bool:
        """Whether a setting other than the seed reads as a tracer."""
        return key in self.hparams.values and not self.is_plain

    def __getitem__(self, key: str) -> Any:
        if key == "seed":
            return self.hparams.seed
        if self.is_tracer(key):  # weakly typed, so that like a float it widens no array
            return jax.lax.full_like(0.0, self.hparams.values[key])
        return self.static[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.static)

    def __len__(self) -> int:
        return len(self.static)

    def as_dict(self) -> dict[str, Any]:
        """The same settings, with each traced one converted now and not when it is read."""
        return {**self.static, **{key: self[key] for key in (*self.hparams.values, "seed")}}

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[ByIdentity, bool]]:
        # A pytree's hash ignores what is fixed, so JAX's caches would compare each variant with all
        # before it. A count of Nones, which are no leaves, spreads them out.
        spread = (None,) * (id(self.static) % 61)
        return (self.hparams, *spread), (ByIdentity(self.static), self.is_plain)

    @classmethod
    def tree_unflatten(
        cls, fixed: tuple[ByIdentity, bool], children: tuple[Any, ...]
    ) -> "MemberSettings":
        return cls(fixed[0].value, children[0], fixed[1])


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
    is_variant: bool = field(default=False, metadata={"static": True})
    """Whether the trace is one of many that are to be merged, and so should reuse what it can."""

    def replace(self, **changes: Any) -> "Member":
        """A copy with other values for some fields."""
        return dataclasses.replace(self, **changes)


def traced_keys_behind(jaxpr: Any, member: Member) -> list[set[str]]:
    """For each result of a function of `(member, ...)`, the traced settings that flow into it."""
    hparams = member.settings.hparams
    unnamed = [None] * len(jax.tree.leaves((member.state, hparams.seed)))
    found = jaxprs.sources(jaxpr, [*unnamed, *sorted(hparams.values)])
    return [set(each - {None}) for each in found]
