"""Spreading the rows of a batch over devices."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

Result = TypeVar("Result")


def current_mesh() -> Mesh | AbstractMesh:
    """The mesh that the caller set with `jax.set_mesh`, or else one over every local device."""
    ambient = jax.sharding.get_abstract_mesh()
    return Mesh(np.array(jax.local_devices()), ("batch",)) if ambient.empty else ambient


def over_devices(function: Callable[..., Result], *batches: Any, **common: Any) -> Result:
    """Give each device of the current mesh an equal share of the rows, and join the results.

    Every array in `batches` and in the result has one row for each item, and rows are independent.
    Each device gets all of `common`, as keywords. Pass traced values this way: a closure over them keeps
    their outer mesh, which JAX refuses in `zeros_like`, `%` and other operations.
    """
    mesh = current_mesh()
    if mesh.size == 1 or jax.sharding.get_abstract_mesh().manual_axes:
        return function(*batches, **common)
    rows = len(jax.tree.leaves(batches)[0])
    if spare := -rows % mesh.size:
        batches = jax.tree.map(lambda batch: batch[jnp.arange(rows + spare) % rows], batches)
    by_row = PartitionSpec(mesh.axis_names)
    sharded = jax.shard_map(
        lambda batches, common: function(*batches, **common),
        mesh=mesh,
        in_specs=(by_row, PartitionSpec()),
        out_specs=by_row,
        check_vma=False,
    )
    return jax.tree.map(lambda result: result[:rows], sharded(batches, common))


def _laid_out(arrays: Result, split_rows: bool) -> Result:
    mesh = current_mesh()
    if mesh.size == 1:
        return arrays
    layout = PartitionSpec(mesh.axis_names) if split_rows else PartitionSpec()
    return jax.lax.with_sharding_constraint(arrays, NamedSharding(mesh, layout))


def split_by_row(arrays: Result) -> Result:
    """Keep only an equal share of the rows of each array on each device of the current mesh."""
    return _laid_out(arrays, split_rows=True)


def replicated(arrays: Result) -> Result:
    """Keep all of each array on every device of the current mesh."""
    return _laid_out(arrays, split_rows=False)
