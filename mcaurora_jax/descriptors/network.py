"""One convolutional autoencoder of the ensemble, laid out for speed.

Wide arrays (inputs and reconstructions) are [time, batch, channels], so that every layer that touches them
is one plain matrix product. The narrow layers between them have too few features to fill a vector
register, so they keep the batch last: [features, time, batch].
"""

from functools import reduce
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

FILTERS = 4
TAPS = 3
HIDDEN = 5
DROPOUT = 0.2
NORM_MOMENTUM = 0.9
NORM_EPSILON = 1e-5


def uniform_by_fan(fan: int) -> nn.initializers.Initializer:
    """PyTorch's default for biases and transposed convolutions."""
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -(fan**-0.5), fan**-0.5)


def delay(signal: Array, tap: int) -> Array:
    """What a kernel's tap sees at each time of `signal [features, time, batch]`, padded with zeros."""
    offset = tap - TAPS // 2
    return jax.lax.pad(signal, jnp.zeros((), signal.dtype), [(0, 0, 0), (-offset, offset, 0), (0, 0, 0)])


def patches_of(signal: Array) -> Array:
    """All that a convolution sees at each time: [taps · features, time, batch]."""
    return jnp.concatenate([delay(signal, tap) for tap in range(TAPS)])


def pool(signal: Array) -> tuple[Array, Array]:
    """The larger of each pair of times, and whether it is the later one. An odd end stands alone."""
    features, time, batch = signal.shape
    padded = jnp.pad(signal, [(0, 0), (0, time % 2), (0, 0)], constant_values=-jnp.inf)
    earlier, later = jnp.unstack(padded.reshape(features, -1, 2, batch), axis=2)
    is_later = later > earlier
    return jnp.where(is_later, later, earlier), is_later


def unpool(pooled: Array, is_later: Array, time: int) -> Array:
    """Put each value back where `pool` found it, among zeros."""
    pairs = jnp.stack([jnp.where(is_later, 0, pooled), jnp.where(is_later, pooled, 0)], axis=2)
    return pairs.reshape(len(pooled), -1, pooled.shape[-1])[:, :time]


def moments(signal: Array, device_axes: tuple[str, ...]) -> tuple[Array, Array]:
    """Mean [features] and covariance [features, features] over time and every device's batch."""
    samples = signal.reshape(len(signal), -1)
    mean = jax.lax.pmean(samples.mean(1), device_axes)
    centred = samples - mean[:, None]
    return mean, jax.lax.pmean(centred @ centred.T / samples.shape[1], device_axes)


class Dense(nn.Module):
    """A dense layer on [features, batch]."""

    features: int

    @nn.compact
    def parameters(self, inputs: int) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (inputs, self.features))
        return kernel, self.param("bias", uniform_by_fan(inputs), (self.features,))

    def __call__(self, inputs: Array) -> Array:
        kernel, bias = self.parameters(len(inputs))
        return kernel.T @ inputs + bias[:, None]


class Norm(nn.Module):
    """Batch normalisation, as the gain and shift [features] that do it."""

    training: bool

    @nn.compact
    def __call__(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        usual_mean = self.variable("batch_stats", "mean", jnp.zeros, mean.shape, jnp.float32)
        usual_variance = self.variable("batch_stats", "var", jnp.ones, mean.shape, jnp.float32)
        if self.training:
            usual_mean.value = NORM_MOMENTUM * usual_mean.value + (1 - NORM_MOMENTUM) * mean
            usual_variance.value = NORM_MOMENTUM * usual_variance.value + (1 - NORM_MOMENTUM) * variance
        else:
            mean, variance = usual_mean.value, usual_variance.value
        scale = self.param("scale", nn.initializers.ones, mean.shape)
        gain = scale * jax.lax.rsqrt(variance + NORM_EPSILON)
        return gain, self.param("bias", nn.initializers.zeros, mean.shape) - gain * mean


class WideLayers(NamedTuple):
    """The decoder's last convolution, with its normalisation folded in, and its last dense layer."""

    kernel: Array
    """[taps · filters, channels]"""
    shift: Array
    """[channels]"""
    time_kernel: Array
    """[time, time]"""
    time_bias: Array
    """[time]"""


def reconstruct(layers: WideLayers, patches: Array) -> Array:
    """Finish decoding `patches [taps · filters, time, batch]` into [time, batch, channels].

    Samples are independent here, so a batch may be cut into pieces that stay in the cache.
    """
    hidden = nn.elu(jnp.einsum("ptb,pc->tbc", patches, layers.kernel) + layers.shift)
    return nn.sigmoid(jnp.einsum("ts,tbc->sbc", layers.time_kernel, hidden) + layers.time_bias[:, None, None])


class Autoencoder(nn.Module):
    """Every layer up to the wide end of the decoder, which `reconstruct` applies.

    Convolutions have no bias, which the normalisation after each would cancel.
    """

    training: bool = False
    device_axes: tuple[str, ...] = ()
    """The mesh axes over which a training batch is spread."""

    @nn.compact
    def __call__(self, inputs: Array, used: Array) -> tuple[Array, WideLayers, Array]:
        """Return latents [D, batch] and the arguments of `reconstruct`, for `inputs [time, batch, channels]`.

        Latents that `used [D]` does not mark are 0.
        """
        time, batch, channels = inputs.shape
        xavier = nn.initializers.xavier_uniform()
        dropout = nn.Dropout(DROPOUT, deterministic=not self.training)

        # Mixing the channels first leaves only narrow arrays to be shifted in time.
        kernel = self.param("input_kernel", xavier, (TAPS, channels, FILTERS))
        by_tap = jnp.einsum("kcf,tbc->kftb", kernel, inputs)
        signal = self.activate(reduce(jnp.add, map(delay, by_tap, range(TAPS))), "input_norm")
        signal, is_later = pool(signal)
        signal = self.activate(self.convolve(signal, "encoder_kernel", xavier), "encoder_norm")
        hidden = nn.elu(Dense(HIDDEN, name="encoder_hidden")(dropout(signal.reshape(-1, batch))))
        latents = nn.sigmoid(Dense(len(used), name="latent")(dropout(hidden))) * used[:, None]

        hidden = nn.sigmoid(Dense(HIDDEN, name="decoder_hidden")(latents))
        flat = nn.elu(Dense(signal.size // batch, name="decoder_flat")(dropout(hidden)))
        signal = dropout(flat).reshape(signal.shape)
        signal = self.convolve(signal, "decoder_kernel", uniform_by_fan(TAPS * FILTERS))
        patches = patches_of(unpool(self.activate(signal, "decoder_norm"), is_later, time))

        # The wide convolution is linear, so its statistics follow from those of its few inputs.
        kernel = self.param("output_kernel", uniform_by_fan(TAPS * channels), (TAPS, FILTERS, channels))
        kernel = kernel.reshape(-1, channels)
        mean, covariance = moments(patches, self.device_axes)
        variance = jnp.maximum((kernel * (covariance @ kernel)).sum(0), 0)
        gain, shift = Norm(self.training, name="output_norm")(mean @ kernel, variance)
        time_weights = Dense(time, name="output_time").parameters(time)
        return latents, WideLayers(kernel * gain, shift, *time_weights), patches

    def convolve(self, signal: Array, name: str, initializer: nn.initializers.Initializer) -> Array:
        kernel = self.param(name, initializer, (TAPS, FILTERS, FILTERS))
        return jnp.einsum("pf,ptb->ftb", kernel.reshape(-1, FILTERS), patches_of(signal))

    def activate(self, signal: Array, name: str) -> Array:
        mean, covariance = moments(signal, self.device_axes)
        gain, shift = Norm(self.training, name=name)(mean, jnp.diagonal(covariance))
        return nn.elu(signal * gain[:, None, None] + shift[:, None, None])
