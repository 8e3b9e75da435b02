"""Questions about a traced function: what it computes, from what, and at what cost.

Every pass that follows values through a jaxpr runs on `interpret`. Jaxprs are recognised by their
attributes, because their classes move between JAX's versions.
"""

from gridtrain.jaxprs.dependence import (
    Sources,
    are_zeros,
    downstream,
    first_result,
    handed_back,
    live,
    needed,
    pruned,
    sources,
)
from gridtrain.jaxprs.digests import digest
from gridtrain.jaxprs.interpreter import called, interpret, is_literal, opened
from gridtrain.jaxprs.operations import (
    array_sizes,
    calls_host,
    equations,
    flops,
    has_batched_products,
    loops,
    uses,
)

__all__ = [
    "Sources",
    "are_zeros",
    "array_sizes",
    "called",
    "calls_host",
    "digest",
    "downstream",
    "equations",
    "first_result",
    "flops",
    "handed_back",
    "has_batched_products",
    "interpret",
    "is_literal",
    "live",
    "loops",
    "needed",
    "opened",
    "pruned",
    "sources",
    "uses",
]
