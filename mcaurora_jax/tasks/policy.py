"""The controller: a multilayer perceptron whose weights are a genome."""

import dataclasses
import itertools

import jax.numpy as jnp
from jax import Array


@dataclasses.dataclass(frozen=True)
class Policy:
    """Layers `tanh(h W + b)`. A genome holds each layer's W, row by row as (inputs, outputs), then its b."""

    sizes: tuple[int, ...]
    """The widths of the observation, of each hidden layer and of the action."""

    @property
    def genome_size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(self.sizes))

    def layers(self, genomes: Array) -> list[Array]:
        """Split `genomes [..., genome_size]` into an array [..., inputs + 1, outputs] a layer, bias last."""
        layers, start = [], 0
        for inputs, outputs in itertools.pairwise(self.sizes):
            end = start + (inputs + 1) * outputs
            layers.append(genomes[..., start:end].reshape(*genomes.shape[:-1], inputs + 1, outputs))
            start = end
        return layers

    def act(self, layers: list[Array], observations: Array) -> Array:
        """Actions [..., actions] for `observations [..., observations]`."""
        hidden = observations
        for layer in layers:
            # No matrix product: accelerators would round its inputs, and each row has its own weights.
            hidden = jnp.tanh((hidden[..., None] * layer[..., :-1, :]).sum(-2) + layer[..., -1, :])
        return hidden
