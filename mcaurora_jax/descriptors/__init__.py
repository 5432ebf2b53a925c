"""Descriptor models, which turn a solution's behaviour into its place in each container."""

from mcaurora_jax.descriptors.autoencoders import Autoencoders
from mcaurora_jax.descriptors.hand_features import HandFeatures
from mcaurora_jax.descriptors.quantiles import Quantiles, fit_quantiles, quantile_transform

__all__ = ["Autoencoders", "HandFeatures", "Quantiles", "fit_quantiles", "quantile_transform"]
