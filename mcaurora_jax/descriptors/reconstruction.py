"""The loss on an ensemble's reconstructions, which is most of the cost of training."""

import jax
import jax.numpy as jnp
from jax import Array

from mcaurora_jax.descriptors.network import WideLayers, reconstruct


def reconstruction_loss(layers: WideLayers, patches: Array, inputs: Array, outputs_weight: float) -> Array:
    """mean (y − x)² − outputs_weight · mean (y − ȳ)², where ȳ is the mean over modules of the outputs y."""
    outputs = jax.vmap(reconstruct)(layers, patches)
    return jnp.mean((outputs - inputs) ** 2) - outputs_weight * jnp.mean((outputs - outputs.mean(0)) ** 2)
