"""Descriptors learned by an ensemble of autoencoders, one for each container."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array

from mcaurora_jax.descriptors.activations import sigmoid
from mcaurora_jax.descriptors.network import Autoencoder, Variables, random_variables
from mcaurora_jax.descriptors.quantiles import Quantiles, fit_quantiles, quantile_transform
from mcaurora_jax.descriptors.reconstruction import reconstruct
from mcaurora_jax.descriptors.scaling import fraction_of_range
from mcaurora_jax.descriptors.training import Diversity, Objective, cut_into_batches, train
from mcaurora_jax.sharding import over_devices, replicated
from mcaurora_jax.types import Evaluation, Losses, Task

BLOCK_ROWS = 128


class Ensemble(NamedTuple):
    """All that `Autoencoders` learns."""

    variables: Variables
    used: Array
    """[M, max(dimensions)], the latents that each module has."""
    low: Array
    """[channels], the lowest observation at the last fit."""
    high: Array
    """[channels], the highest."""
    quantiles: Quantiles
    """Of the latents' logits at the last fit. The first and the last are their range."""

    def inputs(self, observations: Array) -> Array:
        """Turn `observations [batch, channels, time]` into the network's scaled [time, batch, channels]."""
        channels, time = len(self.low), self.variables["params"]["output_time"]["bias"].shape[1]
        if observations.shape[1:] != (channels, time):
            raise ValueError(f"observations must have shape [N, {channels}, {time}], as they had in `init`")
        return fraction_of_range(observations.astype(jnp.float32).transpose(2, 0, 1), self.low, self.high)

    def apply(self, inputs: Array) -> Any:
        return jax.vmap(Autoencoder().apply, (0, None, 0))(self.variables, inputs, self.used)

    def logits(self, observations: Array) -> Array:
        """[batch, M, max(dimensions)], the latents before their sigmoid."""
        return self.apply(self.inputs(observations))[0].transpose(2, 0, 1)

    def errors(self, observations: Array) -> Array:
        """[batch], the squared error of reconstruction, averaged over entries and modules."""
        inputs = self.inputs(observations)
        _, layers, signals = self.apply(inputs)
        by_module = jax.lax.map(
            lambda wide: ((reconstruct(*wide) - inputs) ** 2).mean((0, 2)), (layers, signals)
        )
        return by_module.mean(0)


def map_rows(function: Callable[[Array], Array], rows: Array, wanted: Array | None = None) -> Array:
    """Apply `function` to `rows`, a block at a time, stopping after as many as `wanted [rows]` marks.

    Blocks bound the memory, and their fixed size makes a row round the same way in any batch.
    """
    count = len(rows) if wanted is None else wanted.sum()
    function = jax.jit(function)  # So that it is traced once, for its shape and for the loop.

    def fill(block: Array, results: Array) -> Array:
        indices = jnp.minimum(block * BLOCK_ROWS + jnp.arange(BLOCK_ROWS), count - 1)
        return jax.lax.dynamic_update_index_in_dim(results, function(rows[indices]), block, axis=0)

    shape = jax.eval_shape(function, jax.ShapeDtypeStruct((BLOCK_ROWS, *rows.shape[1:]), rows.dtype)).shape
    results = jnp.zeros((-(-len(rows) // BLOCK_ROWS), *shape), jnp.float32)
    results = jax.lax.fori_loop(0, -(-count // BLOCK_ROWS), fill, results)
    return results.reshape(-1, *shape[1:])[: len(rows)]


@dataclass(frozen=True)
class Autoencoders:
    """Learns each container's descriptors as the latents of its own autoencoder (Cazenille 2021)."""

    online: bool = True
    """Retrain as the depot grows. Otherwise train once, on the initial population."""
    quantiles: bool = True
    """Spread each latent evenly over its axis. Otherwise an axis spans the latent's range in the depot."""
    diversity: Diversity = "none"
    """A further loss term: push the modules' outputs apart (outputs), lower or raise the covariance of the
    latents (covmin, covmax), or push the modules' correlation matrices apart (cmd)."""
    diversity_weight: float = 1.0
    """The weight of the diversity term beside the reconstruction error."""
    epochs: int = 200
    """Passes over the depot in each training. With 0, the encoders keep their random weights."""
    batch_size: int = 1024
    """Samples in each gradient step."""
    learning_rate: float = 0.1
    """Adam's rate at the start of each training. It falls linearly to zero."""
    validation_share: float = 0.25
    """The share of the depot that is held out of training, to report a validation loss."""
    period: int = 5000
    """Additions to the depot between two trainings."""

    def __post_init__(self) -> None:
        if self.diversity not in get_args(Diversity):
            choices = ", ".join(get_args(Diversity))
            raise ValueError(f"diversity must be one of {choices}, got {self.diversity!r}")
        for name, lowest in [("epochs", 0), ("batch_size", 2), ("period", 1)]:
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < lowest:
                raise ValueError(f"{name} must be a whole number of at least {lowest}, got {value!r}")
        if not 0 <= self.diversity_weight < math.inf:
            raise ValueError(f"diversity_weight must be finite and at least 0, got {self.diversity_weight}")
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be finite and above 0, got {self.learning_rate}")
        if not 0 <= self.validation_share < 1:
            raise ValueError(f"validation_share must be at least 0 and below 1, got {self.validation_share}")

    @property
    def retrain_every(self) -> int | None:
        return self.period if self.online else None

    def check(self, task: Task, dimensions: tuple[int, ...]) -> None:
        if self.diversity in ("outputs", "cmd") and len(dimensions) < 2:
            raise ValueError(
                f"diversity {self.diversity!r} compares modules, so it needs at least 2 containers"
            )
        if self.diversity == "cmd" and max(dimensions) < 2:
            raise ValueError(
                "diversity 'cmd' compares correlation matrices, so it needs a container of 2 axes"
            )
        if self.diversity in ("covmin", "covmax") and sum(dimensions) < 2:
            raise ValueError(f"diversity {self.diversity!r} compares latents, so it needs at least 2 axes")

    def init(self, key: Array, task: Task, dimensions: tuple[int, ...], example: Evaluation) -> Ensemble:
        shape = example.observations.shape
        if len(shape) != 3 or 0 in shape[1:]:
            raise ValueError(f"autoencoders need observations of shape [N, channels, time], got {shape}")
        return untrained(key, dimensions, *shape[1:])

    @partial(jax.jit, static_argnums=0)
    def fit(self, key: Array, state: Ensemble, observations: Array, count: Array) -> tuple[Ensemble, Losses]:
        """Go on training from `state`. The losses are reconstruction errors, without dropout."""
        shuffle_key, dropout_key = jax.random.split(key)
        position = jnp.arange(len(observations))
        valid = position < count

        def of_valid_rows(function: Callable[[Array], Array]) -> Array:
            return replicated(over_devices(partial(map_rows, function), observations, valid))

        low = observations.min(2).astype(jnp.float32).min(0, where=valid[:, None], initial=jnp.inf)
        high = observations.max(2).astype(jnp.float32).max(0, where=valid[:, None], initial=-jnp.inf)
        fitted = state._replace(low=low, high=high)

        order = replicated(jnp.argsort(jnp.where(valid, jax.random.uniform(shuffle_key, valid.shape), 2)))
        most_rows = len(order) - int(len(order) * self.validation_share)
        held_out = jnp.floor(count * self.validation_share).astype(jnp.int32)
        training_rows = jnp.clip(count - held_out, jnp.minimum(count, 1), most_rows)
        if self.epochs:
            batches, filled = cut_into_batches(
                lambda rows: fitted.inputs(observations[rows]),
                order[:most_rows],
                training_rows,
                self.batch_size,
            )
            objective = Objective(self.diversity, self.diversity_weight)
            variables = train(
                dropout_key,
                state.variables,
                state.used,
                objective,
                batches,
                filled,
                self.epochs,
                self.learning_rate,
            )
            fitted = fitted._replace(variables=variables)

        fitted = fitted._replace(quantiles=fit_quantiles(of_valid_rows(fitted.logits), count))
        errors = of_valid_rows(fitted.errors)[order]
        losses = Losses(
            training=errors.mean(where=position < training_rows),
            validation=errors.mean(where=(position >= training_rows) & valid),
        )
        return replicated((jax.tree.map(partial(jnp.where, count > 0), fitted, state), losses))

    @partial(jax.jit, static_argnums=0)
    def describe(self, state: Ensemble, observations: Array, features: Array) -> Array:
        logits = map_rows(state.logits, observations)
        if self.quantiles:
            # Logits rank as the latents do, but stay apart where a saturated sigmoid rounds to 1.
            descriptors = quantile_transform(state.quantiles, logits)
        else:
            ends = sigmoid(state.quantiles.values[jnp.array([0, -1])])
            descriptors = fraction_of_range(sigmoid(logits), *ends)
        return jnp.where(state.used, descriptors, 0)


@partial(jax.jit, static_argnums=(1, 2, 3))
def untrained(key: Array, dimensions: tuple[int, ...], channels: int, time: int) -> Ensemble:
    used = jnp.arange(max(dimensions)) < jnp.array(dimensions)[:, None]
    variables = random_variables(key, used, channels, time)
    low, high = jnp.zeros(channels, jnp.float32), jnp.ones(channels, jnp.float32)
    unit_range = jnp.stack([jnp.zeros_like(used, jnp.float32), jnp.ones_like(used, jnp.float32)])
    return Ensemble(variables, used, low, high, fit_quantiles(unit_range))
