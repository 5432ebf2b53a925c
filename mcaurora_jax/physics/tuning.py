"""Everything that shapes the physics for XLA. Nothing here changes a result beyond rounding.

XLA's CPU back end compiles one loop for each array that it stores, and recomputes shared values in
every loop that needs them. Long chains of arithmetic then run tens of times slower than they could.
`one_pass` and `in_stages` are two cures. On accelerators XLA fuses such chains well by itself.
"""

import collections
import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from mcaurora_jax.physics.gpu_kernel import as_kernel
from mcaurora_jax.physics.vectors import Tree, stack, unstack

try:
    from jax.experimental.xla_metadata import xla_metadata_call
except ImportError:  # Its home in jax 0.10.
    from jax.experimental.scheduling_groups import xla_metadata_call  # type: ignore[no-redef]

Function = TypeVar("Function", bound=Callable[..., Any])

GROUP = 80
"""The walkers that a CPU solves together: five AVX-512 vectors, which ran faster than 2, 4 or 7."""
WORTH_STORING = 6
"""The operations that storing a value must save."""
REPEAT_CHECK = 12
"""The sweeps between two looks for a state that repeats itself."""
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


_GPU_KERNEL = contextvars.ContextVar("gpu_kernel", default=False)


@contextlib.contextmanager
def gpu_kernel(wanted: bool) -> Iterator[None]:
    """Whether the sweeps that are traced inside become Pallas kernels."""
    token = _GPU_KERNEL.set(wanted)
    try:
        yield
    finally:
        _GPU_KERNEL.reset(token)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu" and not _GPU_KERNEL.get()


def compiler_options() -> dict[str, Any]:
    """Options for the outermost `jax.jit` around the walker: AVX-512, where a CPU has it."""
    return {"xla_cpu_prefer_vector_width": 512} if on_cpu() else {}


def tuned_jit(function: Function, static_argnums: tuple[int, ...] = (0,)) -> Function:
    """`jax.jit` with `compiler_options`, except inside a caller's `jit`, where JAX refuses them."""

    @functools.cache
    def jitted(outermost: bool) -> Callable[..., Any]:
        options = compiler_options() if outermost else None
        return jax.jit(function, static_argnums=static_argnums, compiler_options=options)

    @functools.wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        being_staged = isinstance(lax.neg(np.float32(0)), jax.core.Tracer)
        return jitted(not being_staged)(*arguments, **keywords)

    return cast(Function, wrapped)


def one_pass(function: Function) -> Function:
    """Compile an elementwise function with many results into a single loop, on a CPU.

    The only loop with several results that XLA builds there is that of a reduction, so the function
    becomes the reducer of a window of one element. A reduction has as many results as operands, so
    the shorter side is padded. LLVM stops vectorising the loop at some 1,500 operations.
    """

    @functools.wraps(function)
    def wrapped(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        leaves = list(jnp.broadcast_arrays(*leaves))
        if not on_cpu():
            return function(*jax.tree.unflatten(structure, leaves))
        scalars = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct((), leaf.dtype) for leaf in leaves])
        scalar_function = jax.jit(function, inline=True)
        results, result_structure = jax.tree.flatten(scalar_function.eval_shape(*scalars))

        operands, homes = list(leaves), list[int]()
        for result in results:
            alike = [index for index, operand in enumerate(operands) if operand.dtype == result.dtype]
            homes.append(next((index for index in alike if index not in homes), len(operands)))
            if homes[-1] == len(operands):
                operands.append(operands[alike[0]] if alike else jnp.zeros_like(operands[0], result.dtype))

        def reducer(padding: tuple[Array, ...], elements: tuple[Array, ...]) -> tuple[Array, ...]:
            values = jax.tree.leaves(scalar_function(*jax.tree.unflatten(structure, elements[: len(leaves)])))
            placed = dict(zip(homes, values, strict=True))
            return tuple(placed.get(index, unused) for index, unused in enumerate(padding))

        zeros = tuple(np.zeros((), operand.dtype) for operand in operands)
        window = (1,) * leaves[0].ndim
        reduced = lax.reduce_window(tuple(operands), zeros, reducer, window, window, "VALID")
        return jax.tree.unflatten(result_structure, [reduced[home] for home in homes])

    return cast(Function, wrapped)


def stored(value: Array) -> Array:
    """Have a CPU compute `value` once and store it."""
    if not on_cpu():
        return value
    if jax.__version_info__ < (0, 11):  # It removes barriers before it fuses, but keeps calls.
        return xla_metadata_call(lambda value: value, inlineable="false")(value)
    return lax.optimization_barrier(value)


def in_stages(function: Function) -> Function:
    """Store each value of an elementwise function that is costly to recompute, on a CPU.

    For the sweeps, whose many constants would be padding to `one_pass`.
    """

    @functools.wraps(function)
    def wrapped(*arguments: Any) -> Any:
        if not on_cpu():
            return function(*arguments)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        jaxpr = closed.jaxpr
        readers = collections.Counter(name for step in jaxpr.eqns for name in set(map(id, step.invars)))
        returned = set(map(id, jaxpr.outvars))
        values = dict(zip(map(id, jaxpr.invars), jax.tree.leaves(arguments), strict=True))
        cost = collections.Counter[int]()

        def read(name: Any) -> Any:
            return name.val if isinstance(name, Literal) else values[id(name)]

        for step in jaxpr.eqns:
            (name,) = map(id, step.outvars)
            value = step.primitive.bind(*map(read, step.invars), **step.params)
            value = value[0] if step.primitive.multiple_results else value
            cost[name] = bool(jnp.ndim(value)) + sum(cost[id(operand)] for operand in step.invars)
            if name in returned or (
                value.dtype != bool and (readers[name] - 1) * cost[name] >= WORTH_STORING
            ):
                value, cost[name] = stored(value), 0
            values[name] = value
        return jax.tree.unflatten(jax.tree.structure(shapes), map(read, jaxpr.outvars))

    return cast(Function, wrapped)


def _one_call(function: Function) -> Function:
    """Ask the CPU back end for one native function, loops included, in place of a call for each array.

    The attribute is the one that XLA gives to its own small loops. It is only a hint.
    """
    marked = functools.partial(xla_metadata_call, xla_cpu_small_call="true", inlineable="false")
    # A closure passes on only what is read. jax 0.10 aborts on an argument that is not.
    return cast(Function, lambda *arguments: marked(lambda: function(*arguments))())


def run_sweeps(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """Run an elementwise loop of sweeps as one unit, where the device has a way."""
    if _GPU_KERNEL.get():
        return as_kernel(function, *arguments)
    return (_one_call(function) if on_cpu() else function)(*arguments)


def to_rows(table: Tree) -> Any:
    """A table for `for_rows`. On an accelerator it is a list of rows, which can stay in registers."""
    return table if on_cpu() else unstack(table)


def from_rows(rows: Any) -> Any:
    return rows if on_cpu() else stack(rows)


def row_by_row(function: Callable[..., Array], shared: Array, *batches: Array) -> Array:
    """`function(shared, *row)` for each row of the batches. A CPU vectorises within a row, not across."""
    if not on_cpu():
        return jax.vmap(functools.partial(function, shared))(*batches)
    return _one_call(lambda shared, rows: lax.map(lambda row: function(shared, *row), rows))(shared, batches)


def most(counts: Array, limit: int) -> Array | int:
    """A loop length for all `counts`. To an accelerator, idle turns cost less than an unknown length."""
    return counts.max() if on_cpu() else limit


def for_rows(bounds: Sequence[Any], body: Callable[[Any, Tree], Tree], carry: Tree) -> Tree:
    """Loop between two bounds that came from `most`."""
    start, stop = bounds
    if on_cpu():
        return lax.fori_loop(start, stop, body, carry)
    return functools.reduce(lambda carry, row: body(row, carry), range(start, stop), carry)


def while_moving(
    sweep: Callable[[Tree, Array], tuple[Tree, Array]], limit: Any, state: Tree, moving: Array
) -> tuple[Tree, Array]:
    """Apply `sweep(state, moving)` `limit` times. A CPU, which can ask cheaply, stops once none moves."""
    if not on_cpu():
        return lax.fori_loop(0, limit, lambda _, loop: sweep(*loop), (state, moving))
    return lax.while_loop(
        lambda loop: (loop[0] < limit) & loop[2].any(),
        lambda loop: (loop[0] + 1, *sweep(*loop[1:])),
        (jnp.int32(0), state, moving),
    )[1:]


def repeat(sweep: Callable[[Tree], Tree], times: int, state: Tree) -> Tree:
    """Apply `sweep` `times` times, a multiple of REPEAT_CHECK. A CPU skips those that change nothing."""

    def several(count: int, state: Tree) -> Tree:
        return lax.fori_loop(0, count, lambda _, state: sweep(state), state)

    def checked(before: Tree, _: Array) -> tuple[Tree, Array]:
        after = several(REPEAT_CHECK, before)
        changes = jax.tree.map(lambda old, new: (old != new).any(), before, after)
        return after, jax.tree.reduce(jnp.logical_or, changes)

    if not on_cpu():
        return several(times, state)
    return while_moving(checked, times // REPEAT_CHECK, state, jnp.bool(True))[0]


def in_two_rounds(solve: Callable[[Any, Tree], Tree], early: int, total: int, state: Tree) -> Tree:
    """`solve(total, state)`. A CPU does the `early` sweeps apart, to regroup the lanes that need more."""
    if not on_cpu():
        return solve(total, state)
    rounds = jnp.array([early, total - early], jnp.int32)
    return lax.scan(lambda state, sweeps: (solve(sweeps, state), None), state, rounds)[0]


def for_groups(solve: Callable[[Array, Tree], Tree], kinds: Array, wanted: Array, carry: Tree) -> Tree:
    """Call `solve(lanes, carry)` on groups that hold each `wanted [N]` lane once, and perhaps others.

    A group does the work of its most demanding member, so a CPU groups lanes of like `kinds [N]`, which
    are below 2^12. A short last group repeats a lane.
    """
    lanes = jnp.arange(len(wanted), dtype=jnp.int32)
    if not on_cpu():
        return solve(lanes, carry)
    order = jnp.argsort(jnp.where(wanted, -kinds, 1)).astype(jnp.int32)
    count = wanted.sum(dtype=jnp.int32)

    def solve_group(group: Array, carry: Tree) -> Tree:
        places = jnp.minimum(group * GROUP + jnp.arange(GROUP, dtype=jnp.int32), count - 1)
        return solve(gather(order, places), carry)

    return lax.fori_loop(jnp.int32(0), -(-count // GROUP), solve_group, carry)


def until_settled(advance: Callable[[Tree], Tree], unsettled: Callable[[Tree], Array], items: Tree) -> Tree:
    """Apply `advance` until `unsettled(items) [5, N]` is all false. It must leave settled items alone.

    Few items are unsettled at a time, so a CPU gathers those. Items lie along the last two axes.
    """

    def advance_some(items: Tree) -> Tree:
        pending = unsettled(items)
        if not on_cpu():
            return advance(items)
        ranks = jnp.cumsum(pending.ravel(), dtype=jnp.int32)
        chosen = jnp.searchsorted(
            ranks, jnp.minimum(jnp.arange(1, GROUP + 1), ranks[-1]), method="scan_unrolled"
        )
        index = jnp.divmod(chosen, pending.shape[1])
        return scatter(items, advance(gather(items, *index)), *index)

    return lax.while_loop(lambda items: unsettled(items).any(), advance_some, items)


def gather(record: Tree, *index: Any) -> Tree:
    """Index the last axes of every array, without the checks of ordinary indexing."""
    return jax.tree.map(lambda array: array.at[..., *index].get(**_UNCHECKED), record)


def scatter(record: Tree, parts: Tree, *index: Any) -> Tree:
    """The reverse of `gather`. Where an index repeats, so must its values."""
    return jax.tree.map(lambda array, part: array.at[..., *index].set(part, **_UNCHECKED), record, parts)
