"""Refusing a search that cannot fit in memory, before anything is compiled or allocated."""

from typing import Any

import jax
import psutil

from mcaurora_jax.algorithm import MCAurora, State
from mcaurora_jax.descriptors import Autoencoders

BATCH_COPIES = 3
"""Parents, children, and the children on their way into the depot."""


def check_memory(algo: MCAurora, state: State) -> None:
    """Raise a ValueError if the arrays of a search, of which only the shapes are read, outgrow a device.

    The task's own working memory is not counted, so the estimate is a lower bound.
    """
    solutions, device = state.depot.solutions, jax.local_devices()[0]
    # CPU devices share their host's memory, so each host holds the shares of all its devices.
    shares = jax.process_count() if device.platform == "cpu" else jax.device_count()
    training_set = _bytes(solutions.observations) * isinstance(algo.descriptors, Autoencoders)
    row = _bytes(solutions) / len(solutions.fitness)
    descriptor = _bytes(state.elites.descriptors) / algo.containers.size
    needs = {
        "depot_size": (_bytes(solutions) + training_set) / shares + algo.depot_size * descriptor,
        "batch_size": BATCH_COPIES * algo.batch_size * row,
        "the number of cells": _bytes((state.elites, state.containers)),
        "the strategy's genes or lines": _bytes(state.emitter),
    }
    limit = (device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
    if sum(needs.values()) > limit:
        largest = max(needs, key=needs.__getitem__)
        raise ValueError(
            f"this search needs at least {sum(needs.values()) / 1e9:,.1f} GB, and the device has "
            f"{limit / 1e9:,.1f}; lower {largest}, which takes {needs[largest] / 1e9:,.1f} GB"
        )


def _bytes(arrays: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(arrays))
