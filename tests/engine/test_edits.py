"""The edits to a step on CPU, against the step as it was written."""

import contextlib
import sys

import by_hand
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import TRAIN, assert_close, batches, final_params, net_loop, quick_jit, task
from descent import assert_exact, descend
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.extend.core import jaxpr_as_fun

import gridtrain as gt
from gridtrain.engine.cpu_rewrites import products, steps
from gridtrain.engine.layouts import Layout
from gridtrain.engine.xla_options import compile_for
from gridtrain.jaxprs import editing
from gridtrain.jaxprs.editing import inlined

pytestmark = pytest.mark.core


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def equations(function, *arguments):
    return list(by_hand.equations(jax.make_jaxpr(function)(*arguments)))


def products_of(function, *arguments):
    return [e for e in equations(function, *arguments) if e.primitive.name == "dot_general"]


def operations(function, *arguments):
    return {each.primitive.name for each in equations(function, *arguments)}


def assert_same(function, *arguments, mapped=lambda function: function):
    fast, function = mapped(steps.rewritten(function)), mapped(function)
    assert jax.eval_shape(fast, *arguments) == jax.eval_shape(function, *arguments)
    program = compile_for(Layout("loop", 1, jax.devices()[:1]), jax.jit(fast).lower(*arguments))
    assert_close(program(*arguments), quick_jit(function)(*arguments), 1e-4)


def test_a_product_that_is_transposed_at_once_and_also_returned_compiles_for_a_tile():
    def layer(x, held):
        y = x @ held.T
        return y, y @ y.T

    assert_same(layer, normal(2, 6, 4), normal(2, 3, 4), mapped=jax.vmap)


def test_weight_gradients_are_transposed_first_and_equal():
    gradient = jax.grad(lambda w, x: jnp.tanh(x @ w).sum())
    for x in (normal(5, 4), normal(2, 5, 4), normal(600, 4)):
        assert_same(gradient, normal(4, 3), x)
    for rows, summed in ((200, (1,)), (600, (0,))):
        *_, last = products_of(steps.rewritten(gradient), normal(200, 200), normal(rows, 200))
        assert last.params["dimension_numbers"][0][0] == summed


def test_adam_works_on_the_weights_as_they_are_held():
    def step(held, moments, x):
        weights, optimizer = held.T, optax.adamw(0.1)
        grads = jax.grad(lambda w: jnp.tanh(x @ w).sum())(weights)
        state = optax.tree.set(optimizer.init(weights), mu=moments.T, nu=moments.T**2)
        updates, state = optimizer.update(grads, state, weights)
        return (weights + updates).T, optax.tree.get(state, "mu").T

    arguments = (normal(30, 40), -normal(30, 40), normal(20, 40))
    assert products.weight_shapes(jax.make_jaxpr(step)(*arguments)) == {(40, 30)}
    found = equations(steps.rewritten(step), *arguments)
    assert (40, 30) not in {each.outvars[0].aval.shape for each in found}
    assert_same(step, *arguments)


@pytest.mark.parametrize("axes", [(None, 0), (0, 0), (0, None)])
@pytest.mark.parametrize("rows", [(), (1,), (5,), (0,), (6, 5)])
def test_a_layer_of_stacked_members_is_each_members_own(axes, rows):
    fast = jax.vmap(steps.rewritten(lambda x, held: x @ held.T), axes)
    shapes = ((*rows, 4), (3, 4))
    x, held = (normal(*[2] * (axis == 0), *shape) for axis, shape in zip(axes, shapes, strict=True))
    pairs = zip(np.broadcast_to(x, (2, *rows, 4)), np.broadcast_to(held, (2, 3, 4)), strict=True)
    assert_close(quick_jit(fast)(x, held), np.stack([a @ b.T for a, b in pairs]))


@pytest.mark.parametrize("members", [(), (2,)])
def test_attention_keeps_its_values_and_gradients(members):
    model, x = nn.MultiHeadDotProductAttention(2, qkv_features=6), normal(4, 5, 7)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    params = jax.tree.map(lambda leaf: normal(*members, *leaf.shape) / 3, shapes)
    gradient = jax.value_and_grad(lambda params: jnp.sin(model.apply(params, x)).sum())
    assert_same(gradient, params, mapped=jax.vmap if members else lambda function: function)


@pytest.mark.parametrize(("inputs", "outputs"), [(4, 6), (6, 4)])
def test_a_gradient_over_sequences_comes_as_its_weights_are_held(inputs, outputs):
    def step(weights, x):
        return weights - jax.grad(lambda w: jnp.tanh(x @ w).sum())(weights)

    arguments = normal(inputs, outputs), normal(2, 5, inputs)
    is_transposed = bool(products.weight_shapes(jax.make_jaxpr(step)(*arguments)))
    *_, last = products_of(steps.rewritten(step), *arguments)
    assert last.outvars[0].aval.shape == ((outputs, inputs) if is_transposed else (inputs, outputs))
    assert last.outvars[0].aval.shape[0] == 4  # the narrower side is the one that is copied
    assert_same(step, *arguments)


@pytest.mark.parametrize("length", [16, 130])
def test_argmax_picks_what_numpy_does_among_ties_and_values_that_are_not_finite(length):
    values = np.float32([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan])
    random = np.random.default_rng(0)
    x = np.stack([random.choice(values[:count], (60, length)) for count in range(1, 8)])
    x[:, :30] = np.where(random.random(x[:, :30].shape) < 0.9, -np.inf, x[:, :30])
    fast = steps.rewritten(lambda x: x.argmax(-1))
    assert "argmax" not in operations(fast, x)
    np.testing.assert_array_equal(quick_jit(fast)(x), x.argmax(-1).astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("shape", "picks", "axis", "mode", "is_compared"),
    [
        ((6, 4), (6, 1), -1, "fill", True),
        ((3, 6, 4), (3, 6, 1), -1, "fill", True),
        ((6, 4), (6, 1), -1, "clip", False),
        ((6, 4), (6, 2), -1, "fill", False),
        ((4, 4), (1, 4), 0, "fill", False),
    ],
)
def test_the_gradient_of_picked_entries_with_places_out_of_range(
    shape, picks, axis, mode, is_compared
):
    def backward(x, places, cotangent):
        return jax.vjp(lambda x: jnp.take_along_axis(x, places, axis, mode=mode), x)[1](cotangent)

    places = np.resize(np.int32([0, 3, -1, 4, -9, 2]), picks)
    arguments = normal(*shape), places, np.resize(np.float32([1, np.inf, 3, 4, 5]), picks)
    assert ("scatter-add" not in operations(steps.rewritten(backward), *arguments)) == is_compared
    found, expected = (quick_jit(f)(*arguments) for f in (steps.rewritten(backward), backward))
    np.testing.assert_array_equal(found, expected)


# All axes have one length, so that a mistake in their order cannot hide behind an error.
OPERATIONS = [
    lambda a, b: jnp.tanh(a) * b,
    lambda a, b: jnp.where(a > b, a, 0.5),
    lambda a, b: a.transpose(1, 2, 0),
    lambda a, b: a.swapaxes(0, 1) - b.swapaxes(1, 2),
    lambda a, b: b + a.sum(1, keepdims=True),
    lambda a, b: b * a.max(0).T,
    lambda a, b: b + a.argmax(2) - a.min((0, 2)),
    lambda a, b: b + a[:1].T,
    lambda a, b: jnp.einsum("ri,ijk->rjk", a.sum(2), b),
    lambda a, b: jnp.einsum("ri,jik->rjk", a.sum(0), b),
    lambda a, b: jnp.einsum("rij,rk->ijk", a, b.mean(1)),
    lambda a, b: a + jnp.einsum("rsi,rsj->ij", a, b),
    lambda a, b: a + jnp.einsum("rsi,srj->ij", a, b),
    lambda a, b: a @ b,
    lambda a, b: jnp.einsum("qhd,khd->hqk", a, b),
    lambda a, b: jnp.einsum("hqk,khd->qhd", a, b),
    lambda a, b: jnp.einsum("kqh,hdk->dqh", a, b),
    lambda a, b: b + jnp.einsum("hqk,kh->qh", a, b.sum(0)),
    lambda a, b: jax.nn.relu(a).cumsum(0),
    lambda a, b: jax.lax.scan(lambda c, x: (jnp.tanh(jax.lax.dot(c.T, x)), c), a.sum(1), b)[1],
]


MIXES = st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 9)), min_size=4, max_size=9)


def assert_keeps_values_and_gradients(program):
    def function(*values):
        for operation, other in program:
            values = (*values, operation(values[-1], values[other % len(values)]) / 2)
        return jnp.sin(values[-1]).sum(), values

    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3, 3)).astype(np.float32)
    assert_same(jax.value_and_grad(function, (0, 1), has_aux=True), a, b)


@pytest.mark.parametrize("first", range(0, len(OPERATIONS), 4))
def test_each_operation_keeps_its_values_and_gradients_after_a_transpose(first):
    chosen = [OPERATIONS[2], *OPERATIONS[first : first + 4]]
    assert_keeps_values_and_gradients([(each, place) for place, each in enumerate(chosen)])


@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(MIXES)
def test_any_mix_of_transposes_products_and_sums_keeps_its_values_and_gradients(program):
    assert_keeps_values_and_gradients(program)


def draw(key, x):
    keys = jax.random.split(jax.random.fold_in(key, 7), (2, 3))
    constant = jax.jit(lambda bits: bits ^ np.arange(5, dtype=np.uint32))

    def turn(key, index):
        key, own = jax.random.split(jax.random.fold_in(key, index))
        return key, constant(jax.random.bits(own, (5,)))

    return (
        jax.vmap(jax.vmap(lambda key: jax.random.bits(key, (4, 1, 3))))(keys),
        jax.vmap(jax.random.fold_in, (None, 0))(key, x),
        [
            jax.random.bits(key, shape, dtype)
            for shape, dtype in [((), "u4"), ((7,), "u2"), ((0,), "u1")]
        ],
        jax.random.permutation(key, x),
        jax.lax.scan(turn, key, x),
    )


@pytest.mark.parametrize("new_key", [jax.random.key, jax.random.PRNGKey])
def test_draws_have_jaxs_own_bits_and_no_loop_of_their_own(new_key):
    keys, x, fast = (
        jax.random.split(new_key(3)),
        np.arange(-1, 3, dtype=np.int32),
        steps.rewritten(draw),
    )
    assert not operations(fast, keys[0], x) & {"random_bits", "random_fold_in", "random_split"}
    ours, theirs = (quick_jit(jax.vmap(each, (0, None)))(keys, x) for each in (fast, draw))
    assert jax.tree.all(
        jax.tree.map(lambda a, b: a.dtype == b.dtype and (a == b).all(), ours, theirs)
    )


@pytest.mark.parametrize(
    ("context", "impl", "dtype"),
    [
        (contextlib.nullcontext, "rbg", "u4"),
        (lambda: jax.threefry_partitionable(False), "threefry2x32", "u4"),
        (lambda: jax.enable_x64(True), "threefry2x32", "u8"),
    ],
)
def test_other_generators_are_left_to_jax(context, impl, dtype):
    with context():
        fast = steps.rewritten(lambda key: jax.random.bits(key, (3,), dtype))
        key = jax.random.key(1, impl=impl)
        assert (fast(key) == jax.random.bits(key, (3,), dtype)).all()


def test_a_function_that_is_called_twice_is_inlined_twice():
    constant = normal(3)
    inner = jax.jit(lambda x: (x * constant, x, 2.0))

    def outer(x):
        return inner(inner(x)[0]), inner(x + 1)

    flat = editing.interpreted(outer, lambda closed, *args: jaxpr_as_fun(inlined(closed))(*args))
    assert "jit" not in {each.primitive.name for each in jax.make_jaxpr(flat)(normal(3)).eqns}
    assert_close(quick_jit(flat)(normal(3)), quick_jit(outer)(normal(3)))


def test_the_edits_keep_what_a_step_does_on_the_side():
    seen = []

    @jax.jit
    def step(state, key):
        jax.debug.callback(lambda value: seen.append(float(value)), state)
        cell = jax.new_ref(state)
        cell[...] += 1
        return cell[...]

    program = gt.Program(lambda key: jnp.float32(0), step, lambda state, key: {"loss": state})
    results = gt.run(program, steps=3, quiet=True, keep="none")
    assert (list(results.members.loss), seen) == ([3], [0, 1, 2])


@pytest.mark.cpu
@pytest.mark.optimized
def test_an_option_that_xla_has_dropped_or_the_user_has_set_costs_no_other(monkeypatch):
    dropped, unknown = "xla_backend_optimization_level", "xla_cpu_no_such_option"
    with pytest.raises(jax.errors.JaxRuntimeError) as refusal:
        jax.jit(jnp.sin).lower(0.0).compile({unknown: True})
    used = []

    def compile_it(lowered, options, real=jax.stages.Lowered.compile):
        if is_dropped and dropped in options:
            raise jax.errors.JaxRuntimeError(str(refusal.value).replace(unknown, dropped))
        program = real(lowered, options)
        used.append(set(options))
        return program

    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_it)
    for is_dropped in (False, True):  # noqa: B007
        assert_exact(descend(out=None))
    assert dropped in used[0] and used[-1] == used[0] - {dropped} != set()

    is_dropped = False
    monkeypatch.setenv("XLA_FLAGS", f"--{dropped}=0", prepend=" ")
    assert_exact(descend(out=None))
    assert used[-1] == used[0] - {dropped}


def broken(*arguments, **keywords):
    raise AttributeError("module 'jax.extend.core' has no attribute 'Var'")


@pytest.mark.parametrize(
    ("change", "rewrites", "notes"),
    [
        (lambda patch: patch.setitem(sys.modules, steps.__name__, None), True, 1),
        (lambda patch: patch.setattr(editing, "interpreted", broken), True, 1),
        (lambda patch: patch.setattr(editing, "interpreted", broken), False, 0),
    ],
    ids=["an import fails", "an edit fails", "switched off"],
)
def test_the_users_program_runs_if_jaxs_internals_change(
    change, rewrites, notes, monkeypatch, capsys
):
    change(monkeypatch)
    results = gt.run(
        task(), {"batch_size": [8, 10]}, lr=0.1, steps=5, rewrites=rewrites, quiet=True
    )
    assert capsys.readouterr().err.count("note: the rewrites") == notes
    expected = [net_loop(optax.sgd(0.1), batches(TRAIN, 0, size), 5) for size in (8, 10)]
    assert_close(final_params(results), expected)


def test_an_equation_with_a_new_parameter_is_left_alone():
    (product,) = equations(lambda x: jnp.einsum("ri,rj->ij", x, x), normal(5, 4))
    assert products.is_weight_gradient(product)
    assert not products.is_weight_gradient(product.replace(params=product.params | {"scale": 2}))
