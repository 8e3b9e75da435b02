"""Digests of Python code that runs on the host, where there is no trace to compare.

It follows a function to all that it can reach: defaults, closures, globals, the functions that it
calls, and what objects hold. That shows two functions to be the same unless they reach outside,
as to a file, or into a library that might.
"""

import dis
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from gridtrain.data.splits import hash_arrays

_SELF_CONTAINED = {
    *("abc", "bisect", "builtins", "cmath", "collections", "copy", "copyreg", "dataclasses"),
    *("decimal", "difflib", "enum", "fractions", "functools", "heapq", "itertools", "logging"),
    *("math", "operator", "re", "statistics", "string", "types", "typing", "warnings"),
    *("flax", "gridtrain", "jax", "jaxlib", "keras", "ml_dtypes", "numpy", "omegaconf", "optax"),
    *("pandas", "scipy", "sklearn"),
}
"""The libraries whose results follow from their arguments, but for the names in `_OUTSIDE`."""
_OUTSIDE = re.compile(
    r"open\w*|load\w*|read\w*|fetch_\w+|fromfile|genfromtxt|memmap|input|eval|exec|globals|__import__"
)
_WRITING = re.compile(
    r"(STORE|DELETE)_(ATTR|SUBSCR|SLICE)|.*[^=!<>]=|append\w*|extend|insert|add|update|pop\w*"
    r"|remove|discard|clear|setdefault|setattr|sort|reverse|shuffle|next"
)
"""The instructions, operators and names by which code can change a list, a dict or an object."""
_MOST_VALUES = 1_000_000


def digest(*values: Any) -> dict[str, str]:
    """The digests of these functions and objects.

    `code` is of bytecode, numbers and arrays, and `python` is the version that compiled it. `held`
    is of the contents of lists, dicts and objects, and `state` of what can differ with no edit.
    `unknown`, if it is there, says why equal digests would show nothing.
    """
    walk = _Walk()
    try:
        walk.add(values, walk.code)
    except (RecursionError, OverflowError):
        return {"unknown": "holds too much to compare"}
    held, state = ([], walk.state + walk.held) if walk.may_write else (walk.held, walk.state)
    found = {"code": _joined(walk.code), "held": _joined(held), "state": _joined(state)}
    found["python"] = sys.implementation.cache_tag
    return found | ({"unknown": walk.unknown} if walk.unknown else {})


def _joined(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="backslashreplace")).hexdigest()[:16]


class _Walk:
    """Spells out values as text, in three lists by what a difference in them would prove."""

    def __init__(self) -> None:
        self.code: list[str] = []
        """Instructions, and values such as numbers, arrays and a partial's arguments."""
        self.held: list[str] = []
        """What the user's lists, dicts and objects hold, of which the code may read only a part.
        It is state if the code `may_write`."""
        self.state: list[str] = []
        """What can differ with no edit: the insides of a library's objects, and its version."""
        self.may_write = False
        self.unknown = ""
        """Why equal digests would not show sameness, as the end of a sentence."""
        self._seen: dict[tuple[int, int, str | None], tuple[int, Any]] = {}
        self._counts = dict.fromkeys(map(id, (self.code, self.held, self.state)), 0)

    def add(self, value: Any, out: list[str], names: Collection[str] = ()) -> None:
        """Spells a value into `out`. `names` are the attributes that its user may ask it for."""
        if len(out) > _MOST_VALUES:
            raise OverflowError
        if value is None or type(value) in (bool, int, float, complex, str, bytes, type(...)):
            out.append(repr(value))
        elif isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
            out.append(hash_arrays([value, getattr(value, "mask", None)]))
        elif type(value) in (tuple, frozenset):
            self._add_items(value, out, names)
        elif isinstance(value, ModuleType):
            self._add_module(value, out, names)
        elif not self._is_repeat(value, out, None):
            try:
                self._add_object(value, out)
            except (RecursionError, OverflowError):
                raise
            except Exception:  # a lock or an open file, say, refuses to tell what it holds
                self.unknown = self.unknown or f"holds a {type(value).__name__}"

    def _is_repeat(self, value: Any, out: list[str], name: str | None) -> bool:
        """Spells a second meeting as the number of the first, as values can hold themselves."""
        key = id(out), id(value), name
        if key in self._seen:
            out.append(f"@{self._seen[key][0]}")
            return True
        self._counts[id(out)] += 1
        self._seen[key] = self._counts[id(out)], value  # kept alive, so that its id stays its own
        return False

    def _add_items(self, items: Any, out: list[str], names: Collection[str] = ()) -> None:
        out.append(f"{type(items).__name__} of {len(items)}")
        for item in sorted(items, key=repr) if isinstance(items, set | frozenset) else items:
            self.add(item, out, names)

    def _add_module(self, module: ModuleType, out: list[str], names: Collection[str]) -> None:
        if _is_library(module.__name__):
            self._add_library(module.__name__, "", out)
        elif not names:
            self.unknown = self.unknown or f"is handed the module {module.__name__}"
        else:
            for name in names:
                if name in vars(module) and not self._is_repeat(module, out, name):
                    self.add(vars(module)[name], out, names)

    def _add_library(self, module: str, name: str, out: list[str]) -> None:
        package = module.partition(".")[0].lstrip("_")
        out.append(f"{package}.{name}")  # without the path between, which upgrades move
        if package not in _SELF_CONTAINED:
            self.unknown = self.unknown or f"uses {package}"
        elif _OUTSIDE.fullmatch(name):
            self.unknown = self.unknown or f"uses {name}"
        elif package != "gridtrain":
            self.state.append(str(getattr(sys.modules.get(package), "__version__", "")))

    def _add_object(self, value: Any, out: list[str]) -> None:
        held = self.held if out is self.code else out
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        is_library = isinstance(module, str) and _is_library(module)
        is_named = is_library and isinstance(name, str)
        if is_named and getattr(sys.modules.get(str(module)), str(name), None) is value:
            self._add_library(str(module), str(name), out)
        elif isinstance(value, FunctionType):
            self._add_function(value, out)
        elif isinstance(value, MethodType):
            self.add((value.__func__, value.__self__), out)
        elif isinstance(value, functools.partial):
            self.add((value.func, value.args, *sorted(value.keywords.items())), out)
        elif isinstance(value, property):
            self.add((value.fget, value.fset), out)
        elif isinstance(value, functools.cached_property):
            self.may_write = True
            self.add(value.func, out)
        elif isinstance(value, type):
            self._add_class(value, out)
        elif isinstance(value, np.ufunc):  # which may not know its module
            out.append(value.__name__)
        elif type(value) in (list, set):
            self._add_items(value, held)
        elif type(value) is dict:
            self._add_items(tuple(value.items()), held)
        elif _is_library(type(value).__module__) and hasattr(value, "__wrapped__"):
            self.add(value.__wrapped__, out)  # as under jax.jit, a cache or staticmethod
        else:
            self.add(type(value), out)
            parts = value.__reduce_ex__(4)[1:]
            items = tuple(tuple(each) if isinstance(each, Iterator) else each for each in parts)
            self.add(items, self.state if _is_library(type(value).__module__) else held)

    def _add_class(self, kind: type, out: list[str]) -> None:
        if _is_library(kind.__module__):
            self._add_library(kind.__module__, kind.__name__, out)
            return
        self.add(kind.__bases__, out)
        for name, value in sorted(vars(kind).items()):
            is_pythons = name.startswith(("__", "_abc_")) and not inspect.isfunction(value)
            if not is_pythons and name not in ("__repr__", "__annotate_func__"):
                self.add((name, value), out)

    def _add_function(self, function: FunctionType, out: list[str]) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells}
        defaults = function.__defaults__, *sorted((function.__kwdefaults__ or {}).items())
        module = function.__globals__.get("__name__", "")
        if _is_library(module):  # a wrapper, or what a factory made
            self._add_library(module, function.__code__.co_name, out)
            self.add((defaults, *closure.values()), out)
            return
        code = [*_instructions(function.__code__)]
        names = [*dict.fromkeys(i.argval for i, _ in code if i.opcode in dis.hasname)]
        rebound = {i.argval for i, _ in code if i.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        words = {*names, *(i.argrepr if i.opname == "BINARY_OP" else i.opname for i, _ in code)}
        if function.__name__ not in ("__init__", "__post_init__"):
            self.may_write |= any(map(_WRITING.fullmatch, words))

        # The arguments' names decide what they get, as `y_true` does.
        out += inspect.getargs(function.__code__).args
        for instruction, operand in code:
            out.append(instruction.opname)
            if instruction.opname == "LOAD_GLOBAL" and operand in function.__globals__:
                value = function.__globals__[operand]
                self.add(value, self.state if operand in rebound else out, names)
                continue
            self.add(operand, out)
            # A module that it imports is not followed, as it may not have been imported yet.
            if instruction.opname == "IMPORT_NAME":
                is_outside = operand.partition(".")[0] not in _SELF_CONTAINED
            else:
                is_outside = instruction.opcode in dis.hasname and bool(_OUTSIDE.fullmatch(operand))
            if is_outside:
                self.unknown = self.unknown or f"uses {operand}"
        self.add((defaults, *sorted(vars(function).items())), out, names)
        for name, value in closure.items():
            self.add(value, self.state if name in rebound else out, names)


def _instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, Any]]:
    """Each instruction with its operand, in the code and in the functions inside it."""
    for each in dis.get_instructions(code):
        operand = each.argval if each.opcode in dis.hasname else each.arg
        if each.opcode in dis.hasconst:
            operand = code.co_consts[each.arg or 0]
        if isinstance(operand, CodeType):
            yield from _instructions(operand)
        else:
            yield each, operand


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in _SELF_CONTAINED or package in sys.stdlib_module_names or "-packages" in file
