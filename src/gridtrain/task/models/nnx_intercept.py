"""For NNX, what `nn.intercept_methods` is for linen: hooks on a module's calls and on `sow`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from flax import nnx

from gridtrain.task.models.base import subclass_with

Interceptor = Callable[[nnx.Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""`(module, unbound method, args, kwargs)` to the call's result."""

_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


@contextlib.contextmanager
def intercepting(module: nnx.Module, interceptor: Interceptor) -> Iterator[None]:
    """Hands over calls of the module and its layers, but not those that they make in turn.

    Each becomes an instance of a subclass of its own class, so pass a module made for the purpose.
    """
    _change_classes(module, _subclass)
    with _using(interceptor):
        yield


def keep_sown(module: nnx.Module) -> None:
    """Makes `sow` leave a variable on its layer. It changes classes as `intercepting` does.

    Flax is ending that, in favour of `nnx.capture`, which must be told the variables' types first.
    """
    _change_classes(module, _sowing)


def _change_classes(module: nnx.Module, subclass: Callable[[type], type]) -> None:
    for _, part in list(nnx.iter_modules(module)):
        if not isinstance(part, nnx.List | nnx.Dict):
            object.__setattr__(part, "__class__", subclass(type(part)))


@functools.cache
def _sowing(kind: Any) -> type:
    def sow(
        layer: Any,
        variable_type: Any,
        name: str,
        value: Any,
        reduce_fn: Callable[[Any, Any], Any] = lambda values, value: (*values, value),
        init_fn: Callable[[], Any] = tuple,
        **options: Any,
    ) -> bool:
        if hasattr(layer, "__captures__"):  # the user's own `nnx.capture`
            return kind.sow(layer, variable_type, name, value, reduce_fn, init_fn, **options)
        if isinstance(variable_type, str):
            variable_type = nnx.variable_type_from_name(variable_type, allow_register=True)
        if not hasattr(layer, name):
            setattr(layer, name, variable_type(reduce_fn(init_fn(), value)))
        else:
            variable = getattr(layer, name)
            variable.set_value(reduce_fn(variable.get_value(), value))
        return True

    return subclass_with(kind, sow=sow)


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
    return subclass_with(kind, **methods)


def _handed_over(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(module: nnx.Module, /, *args: Any, **kwargs: Any) -> Any:
        interceptor = _interceptor.get()
        if interceptor is None:
            return method(module, *args, **kwargs)
        with _using(None):
            return interceptor(module, method, args, kwargs)

    return wrapper
