"""Gradient descent on an ensemble of autoencoders, with each batch spread over the devices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from mcaurora_jax.descriptors.diversity import correlation_matrix_distance, covariance_sum
from mcaurora_jax.descriptors.network import Autoencoder, Variables, dropout_scales, latents_of
from mcaurora_jax.descriptors.reconstruction import reconstruction_loss
from mcaurora_jax.sharding import current_mesh, over_devices, replicated, split_by_row

Diversity = Literal["none", "outputs", "covmin", "covmax", "cmd"]


@dataclass(frozen=True)
class Objective:
    """The reconstruction loss of an ensemble, plus its diversity term."""

    diversity: Diversity
    weight: float

    def __call__(
        self,
        variables: Variables,
        used: Array,
        inputs: Array,
        dropout: Array,
        device_axes: tuple[str, ...] = (),
    ) -> tuple[Array, Variables]:
        """Return the loss on `inputs [time, batch, channels]`, and the updated `batch_stats`.

        If the batch is spread over `device_axes`, its loss is the mean of what the devices return.
        """
        apply = partial(Autoencoder(training=True, device_axes=device_axes).apply, mutable="batch_stats")
        (logits, layers, signals), updates = jax.vmap(apply, (0, None, 0, 0))(
            variables, inputs, used, dropout
        )
        loss = reconstruction_loss(layers, signals, inputs, self.weight if self.diversity == "outputs" else 0)
        latents = jax.lax.all_gather(latents_of(logits, used), device_axes, axis=2, tiled=True)
        match self.diversity:
            case "covmin":
                loss += self.weight * covariance_sum(latents)
            case "covmax":
                loss -= self.weight * covariance_sum(latents)
            case "cmd":
                loss -= self.weight * correlation_matrix_distance(latents, used)
        return loss, dict(updates)


def cut_into_batches(
    read: Callable[[Array], Array], rows: Array, count: Array, size: int
) -> tuple[Array, Array]:
    """Lay out the first `count` of `rows` once, so that no gradient step has to gather or transpose them.

    `read(rows)` gives inputs [time, batch, channels]. Returns [devices, slots, time, share, channels], with
    each device's share of every batch on that device, and the number of slots filled. `size` is rounded up
    to a multiple of the devices, and the last batch is completed from the first rows.
    """
    devices = current_mesh().size
    share = -(-size // devices)
    size = share * devices

    def batch(slot: Array | int) -> Array:
        inputs = read(rows[(slot * size + jnp.arange(size)) % count])
        return inputs.reshape(len(inputs), devices, share, -1).swapaxes(0, 1)

    def fill(slot: Array, batches: Array) -> Array:
        return split_by_row(jax.lax.dynamic_update_index_in_dim(batches, batch(slot), slot, axis=1))

    filled = -(-count // size)
    empty = jnp.zeros((devices, -(-len(rows) // size), *jax.eval_shape(batch, 0).shape[1:]), jnp.float32)
    return jax.lax.fori_loop(0, filled, fill, split_by_row(empty)), filled


def train(
    key: Array,
    variables: Variables,
    used: Array,
    objective: Objective,
    batches: Array,
    filled: Array,
    epochs: int,
    learning_rate: float,
) -> Variables:
    """Pass over the result of `cut_into_batches` with a fresh Adam, whose rate falls linearly to zero."""
    devices, _, time, share, _ = batches.shape
    device_axes = current_mesh().axis_names if devices > 1 else ()
    # One vector of weights means one exchange between devices, and one update to compile.
    first_weights, unravel = ravel_pytree(variables["params"])

    def descend(own_batches: Array, device: Array, common: tuple[Any, ...]) -> Any:
        key, first_weights, batch_stats, used, filled = common
        steps = epochs * filled
        optimiser = optax.adam(lambda step: learning_rate * (1 - step / steps))

        def loss(weights: Array, statistics: Variables, step: Array) -> tuple[Array, Variables]:
            # The barrier keeps XLA from copying the batch out again for each layer that reads it.
            inputs = jax.lax.optimization_barrier(own_batches[0, step % filled])
            dropout = dropout_scales(
                jax.random.fold_in(key, step * devices + device[0]), len(used), time, share
            )
            return objective({"params": unravel(weights), **statistics}, used, inputs, dropout, device_axes)

        def update(step: Array, carry: tuple[Any, Variables, optax.OptState]) -> tuple[Any, ...]:
            weights, statistics, moments = carry
            gradient, statistics = jax.grad(loss, has_aux=True)(weights, statistics, step)
            change, moments = optimiser.update(jax.lax.pmean(gradient, device_axes), moments)
            return optax.apply_updates(weights, change), statistics, moments

        start = first_weights, {"batch_stats": batch_stats}, optimiser.init(first_weights)
        return jax.tree.map(lambda learned: learned[None], jax.lax.fori_loop(0, steps, update, start)[:2])

    common = key, first_weights, variables["batch_stats"], used, filled
    copies = replicated(over_devices(descend, batches, jnp.arange(devices), common=common))
    weights, statistics = jax.tree.map(lambda by_device: by_device[0], copies)
    return {"params": unravel(weights), **statistics}
