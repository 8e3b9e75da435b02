"""For NNX, what `nn.intercept_methods` is for linen: a hook on the calls made into a module."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from flax import nnx

Interceptor = Callable[[nnx.Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""`(module, unbound method, args, kwargs)` to the call's result."""

_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


@contextlib.contextmanager
def intercepting(module: nnx.Module, interceptor: Interceptor) -> Iterator[None]:
    """Hands over calls of the module and its layers, but not those that they make in turn.

    Each becomes an instance of a subclass of its own class, so pass a module made for the purpose.
    """
    for _, part in list(nnx.iter_modules(module)):
        if not isinstance(part, nnx.List | nnx.Dict):
            object.__setattr__(part, "__class__", _subclass(type(part)))
    with _using(interceptor):
        yield


@contextlib.contextmanager
def _using(interceptor: Interceptor | None) -> Iterator[None]:
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)


@functools.cache
def _subclass(kind: type) -> type:
    names = {*dir(kind)} - {*dir(nnx.Module)}
    public = [name for name in names if name == "__call__" or not name.startswith("_")]
    found = {name: inspect.getattr_static(kind, name) for name in public}
    methods = {name: _handed_over(f) for name, f in found.items() if inspect.isfunction(f)}
    return type(kind)(kind.__name__, (kind,), methods)


def _handed_over(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(module: nnx.Module, /, *args: Any, **kwargs: Any) -> Any:
        interceptor = _interceptor.get()
        if interceptor is None:
            return method(module, *args, **kwargs)
        with _using(None):
            return interceptor(module, method, args, kwargs)

    return wrapper
