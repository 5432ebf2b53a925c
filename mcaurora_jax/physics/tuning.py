"""Everything that shapes the physics for XLA. Nothing here changes a result beyond rounding.

XLA's CPU back end compiles one loop for each array that it stores, and recomputes shared values in
every loop that needs them. Long chains of arithmetic then run tens of times slower than they could.
`one_pass` and `in_stages` are two cures. On accelerators XLA fuses such chains well by itself.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from mcaurora_jax.physics.vectors import Tree

try:
    from jax.experimental.xla_metadata import xla_metadata_call
except ImportError:  # Its home in jax 0.10.
    from jax.experimental.scheduling_groups import xla_metadata_call  # type: ignore[no-redef]

Function = TypeVar("Function", bound=Callable[..., Any])

GROUP = 64
"""The walkers that a CPU solves together: few enough to stay in the first-level cache."""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def one_pass(function: Function) -> Function:
    """Compile an elementwise function with many results into a single loop, on a CPU.

    The only loop with several results that XLA builds there is that of a reduction, so the function
    becomes the reducer of a window of one element. A reduction has as many results as operands, so
    the shorter side is padded. LLVM stops vectorising the loop at some 1,500 operations.
    """

    @functools.wraps(function)
    def wrapped(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        leaves = jnp.broadcast_arrays(*leaves)
        if not on_cpu():
            return function(*structure.unflatten(leaves))
        scalars = structure.unflatten([jax.ShapeDtypeStruct((), leaf.dtype) for leaf in leaves])
        scalar_function = jax.jit(function, inline=True)
        results, result_structure = jax.tree.flatten(scalar_function.eval_shape(*scalars))

        operands, homes = [leaf.ravel() for leaf in leaves], list[int]()
        for result in results:
            alike = [index for index, operand in enumerate(operands) if operand.dtype == result.dtype]
            homes.append(next((index for index in alike if index not in homes), len(operands)))
            if homes[-1] == len(operands):
                operands.append(operands[alike[0]] if alike else jnp.zeros_like(operands[0], result.dtype))

        def reducer(padding: tuple[Array, ...], elements: tuple[Array, ...]) -> tuple[Array, ...]:
            values = jax.tree.leaves(scalar_function(*structure.unflatten(elements[: len(leaves)])))
            placed = dict(zip(homes, values, strict=True))
            return tuple(placed.get(index, unused) for index, unused in enumerate(padding))

        zeros = tuple(np.zeros((), operand.dtype) for operand in operands)
        reduced = lax.reduce_window(tuple(operands), zeros, reducer, (1,), (1,), "VALID")
        return result_structure.unflatten([reduced[home].reshape(leaves[0].shape) for home in homes])

    return cast(Function, wrapped)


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
            cost[name] = 1 + sum(cost[id(operand)] for operand in step.invars)
            if name in returned or (
                value.dtype != bool and (readers[name] - 1) * cost[name] >= WORTH_STORING
            ):
                value, cost[name] = lax.optimization_barrier(value), 0
            values[name] = value
        return jax.tree.structure(shapes).unflatten(map(read, jaxpr.outvars))

    return cast(Function, wrapped)


WORTH_STORING = 4


def one_call(function: Function) -> Function:
    """Ask the CPU back end for one native function, loops included, in place of a call for each array.

    The attribute is the one that XLA gives to its own small loops. It is only a hint.
    """
    if not on_cpu():
        return function
    return xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false")


def for_used_slots(used: Array, slots: int, body: Callable[[Any, Tree], Tree], carry: Tree) -> Tree:
    """Loop over contact slots, of which only the first `used` do anything.

    A CPU skips the others. To an accelerator a loop of unknown length costs more than the idle work.
    """
    if on_cpu():
        return lax.fori_loop(0, used, body, carry)
    return lax.fori_loop(0, slots, body, carry, unroll=True)


def in_groups(solve: Callable[[Array], Tree], kinds: Array, live: Array) -> Tree:
    """Call `solve(lanes)` on groups of walkers of like `kinds [N]`, and return results in lane order.

    A group does the work of its most demanding member, so sorting them saves most of it. `kinds` are
    below 2^12. Results have lanes on their last axis, and mean nothing where `live [N]` is false.
    """
    lanes = jnp.arange(len(live), dtype=jnp.int32)
    if not on_cpu():
        return solve(lanes)
    order = jnp.argsort(jnp.where(live, kinds, 2**12))
    order = jnp.pad(order.astype(jnp.int32), (0, -len(live) % GROUP), mode="edge")
    solve = jax.jit(solve, inline=True)

    def solve_group(group: Array, results: Tree) -> Tree:
        solved = solve(lax.dynamic_slice_in_dim(order, group * GROUP, GROUP))
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, group * GROUP, -1),
            results,
            solved,
        )

    shapes = jax.eval_shape(solve, order[:GROUP])
    results = jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], len(order)), part.dtype), shapes)
    results = lax.fori_loop(0, -(-live.sum() // GROUP), solve_group, results)
    return gather(results, jnp.zeros_like(lanes).at[order[: len(live)]].set(lanes))


def until_settled(advance: Callable[[Tree], Tree], unsettled: Callable[[Tree], Array], items: Tree) -> Tree:
    """Apply `advance` until `unsettled(items) [N]` is all false. It must leave settled items alone.

    Few items are unsettled at a time, so a CPU gathers those. Items lie along the last axis.
    """

    def advance_some(items: Tree) -> Tree:
        pending = unsettled(items)
        if not on_cpu() or len(pending) <= GROUP:
            return advance(items)
        _, chosen = lax.top_k(pending.astype(jnp.float32), GROUP)
        advanced = advance(gather(items, chosen))
        return jax.tree.map(
            lambda whole, part: whole.at[..., chosen].set(part, unique_indices=True), items, advanced
        )

    return lax.while_loop(lambda items: unsettled(items).any(), advance_some, items)


def gather(record: Tree, lanes: Array) -> Tree:
    """The given lanes of every array, without the checks of ordinary indexing."""
    return jax.tree.map(
        lambda array: array.at[..., lanes].get(mode="promise_in_bounds", wrap_negative_indices=False), record
    )
