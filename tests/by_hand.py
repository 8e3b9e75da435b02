"""Plain training loops, written from docs/training.md, and short runs to hold against them."""

import contextlib
import itertools
import re
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
import optax

import gridtrain as gt

_random = np.random.default_rng(0)
X = _random.normal(size=(61, 4)).astype(np.float32)
Y = X[:, :3].argmax(1).astype(np.int32)
TRAIN, VAL = (X[:40], Y[:40]), (X[40:], Y[40:])
QUICK = {"quiet": True, "keep": "none"}
cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def fixed(key, shape, dtype=np.float32):
    """An initialiser without random bits, which are slow to compile."""
    return jax.numpy.asarray(np.sin(1.0 + np.arange(np.prod(shape))).reshape(shape) / 2, dtype)


class Net(nn.Module):
    hidden: int = 5

    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Dense(self.hidden, kernel_init=fixed)(x))
        return nn.Dense(3, kernel_init=fixed)(x)


def bulky_net(floats, seen):
    """A Net that needs `floats` more for each row. It adds the sizes of its batches to `seen`."""

    class Bulky(Net):
        def __call__(self, x):
            seen.add(len(x))
            ballast = x[:, :1] * jax.numpy.zeros(floats)
            return super().__call__(x + ballast.sum(1, keepdims=True))

    return Bulky


def net_params():
    shapes = {"Dense_0": (4, 5), "Dense_1": (5, 3)}
    return {
        name: {"kernel": fixed(None, shape), "bias": np.zeros(shape[1], np.float32)}
        for name, shape in shapes.items()
    }


def net_loss(params, x, y):
    return cross_entropy(Net().apply({"params": params}, x), y).mean()


def batches(data, seed, size):
    rows = len(jax.tree.leaves(data)[0])
    epochs = (np.random.RandomState([seed, e]).permutation(rows) for e in itertools.count())
    order = itertools.chain.from_iterable(epochs)
    while True:
        picked = list(itertools.islice(order, size))
        yield jax.tree.map(lambda leaf, picked=picked: leaf[picked], data)


_net_gradient = jax.jit(jax.grad(net_loss))


def net_loop(optimizer, data, steps, params=None):
    """The parameters of a Net after `steps` of the batches in `data`."""
    params = net_params() if params is None else params
    state = optimizer.init(params)

    @jax.jit
    def update(grads, state, params):
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    for x, y in itertools.islice(data, steps):
        params, state = update(_net_gradient(params, x, y), state, params)
    return params


def task(**parts):
    data = {} if "data" in parts else {"train": TRAIN, "val": VAL}
    return gt.Task(**{"model": Net, "optimizer": "sgd"} | data | parts)


class _Planned(BaseException):
    """Ends a run from a callback, which an ordinary exception does not."""


def planned(task, grid=None, **keys):
    """The view that a run starts with: its members, metrics and groups. Nothing is compiled."""
    views = []

    class Stop(gt.Callback):
        def on_start(self, view):
            views.append(view)
            raise _Planned

    with contextlib.suppress(_Planned):
        gt.run(task, grid, callbacks=[Stop()], report=False, **keys)
    return views[0]


def run(task, steps=1, **axes):
    return gt.run(task, axes, steps=steps, quiet=True)


def dry_run(task, **axes):
    """Everything that comes before training."""
    gt.run(task, axes, dry_run=True)


def final_params(results):
    return [results.load(member).params for member in results.members.member]


def quick_jit(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def assert_close(found, expected, tolerance=1e-5):
    found, expected = jax.tree.leaves(found), jax.tree.leaves(expected)
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=False)


def equations(jaxpr):
    """Every equation of a trace, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for value in jax.tree.leaves(list(equation.params.values())):
            if hasattr(value, "eqns"):
                yield from equations(value)


def lowered(task, **axes):
    """The StableHLO text of a grid's programs as they were written. None is compiled."""
    texts = []

    def record(program, *options):
        texts.append(program.as_text())
        raise _Planned

    with mock.patch.object(jax.stages.Lowered, "compile", record), contextlib.suppress(_Planned):
        gt.run(task, axes, dry_run=True, rewrites=False)
    return "\n".join(texts)


def product_types(text):
    """The element types of the operands of the products and convolutions in StableHLO text."""
    operands = re.findall(r"stablehlo\.(?:dot_general|convolution).* : \((.*)\) ->", text)
    return set(re.findall(r"b?f\d+(?=>)", " ".join(operands)))
