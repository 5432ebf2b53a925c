"""Gradient descent on an ensemble of autoencoders, with each batch spread over the devices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import PartitionSpec

from mcaurora_jax.descriptors.diversity import correlation_matrix_distance, covariance_sum
from mcaurora_jax.descriptors.network import Autoencoder
from mcaurora_jax.descriptors.reconstruction import reconstruction_loss
from mcaurora_jax.sharding import current_mesh

Diversity = Literal["none", "outputs", "covmin", "covmax", "cmd"]
Variables = dict[str, Any]
"""Flax's `params` and `batch_stats`, with a leading axis of modules on every array."""


@dataclass(frozen=True)
class Objective:
    """The reconstruction loss of an ensemble, plus its diversity term."""

    diversity: Diversity
    weight: float

    def __call__(
        self, variables: Variables, used: Array, inputs: Array, key: Array, device_axes: tuple[str, ...] = ()
    ) -> tuple[Array, Variables]:
        """Return the loss on `inputs [time, batch, channels]`, and the updated `batch_stats`."""

        def apply(variables: Variables, used: Array, key: Array) -> Any:
            network = Autoencoder(training=True, device_axes=device_axes)
            return network.apply(variables, inputs, used, rngs={"dropout": key}, mutable="batch_stats")

        (latents, layers, patches), updates = jax.vmap(apply)(
            variables, used, jax.random.split(key, len(used))
        )
        loss = reconstruction_loss(layers, patches, inputs, self.weight if self.diversity == "outputs" else 0)
        latents = jax.lax.all_gather(latents, device_axes, axis=2, tiled=True)
        match self.diversity:
            case "covmin":
                loss += self.weight * covariance_sum(latents)
            case "covmax":
                loss -= self.weight * covariance_sum(latents)
            case "cmd":
                loss -= self.weight * correlation_matrix_distance(latents, used)
        return loss, updates


def train(
    key: Array,
    variables: Variables,
    used: Array,
    objective: Objective,
    read: Callable[[Array], Array],
    steps: Array,
    batch_size: int,
    learning_rate: float,
) -> Variables:
    """Take `steps` steps of a fresh Adam, whose rate falls linearly to zero.

    `read(positions)` gives the inputs [time, batch, channels] at those positions of an endless stream of
    samples. The batch is rounded up to a multiple of the number of devices.
    """
    mesh = current_mesh()
    is_spread = mesh.size > 1 and not jax.sharding.get_abstract_mesh().manual_axes
    device_axes, devices = (mesh.axis_names, mesh.size) if is_spread else ((), 1)
    share = -(-batch_size // devices)
    optimiser = optax.adam(lambda step: learning_rate * (1 - step / steps))

    def descend(variables: Variables) -> Variables:
        device = jax.lax.axis_index(device_axes) if is_spread else 0

        def update(step: Array, carry: tuple[Variables, optax.OptState]) -> tuple[Variables, optax.OptState]:
            variables, optimiser_state = carry
            piece = step * devices + device
            inputs = read(piece * share + jnp.arange(share))

            def loss(params: Variables) -> tuple[Array, Variables]:
                dropout_key = jax.random.fold_in(key, piece)
                return objective({**variables, "params": params}, used, inputs, dropout_key, device_axes)

            gradient, statistics = jax.grad(loss, has_aux=True)(variables["params"])
            change, optimiser_state = optimiser.update(jax.lax.pmean(gradient, device_axes), optimiser_state)
            return {"params": optax.apply_updates(variables["params"], change), **statistics}, optimiser_state

        return jax.lax.fori_loop(0, steps, update, (variables, optimiser.init(variables["params"])))[0]

    if not is_spread:
        return descend(variables)
    whole = PartitionSpec()
    return jax.shard_map(descend, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(variables)
