"""From flat settings to a search."""

from typing import Any

from mcaurora_jax import tasks
from mcaurora_jax.algorithm import MCAurora
from mcaurora_jax.containers import Grids
from mcaurora_jax.descriptors import Autoencoders, HandFeatures
from mcaurora_jax.emitters import GeneticEmitter, PolynomialMutation
from mcaurora_jax.experiment.presets import preset_settings
from mcaurora_jax.experiment.settings import Settings


def preset(name: str, **changes: Any) -> MCAurora:
    """Build the search of a preset, with any settings changed.

    >>> algo = preset("qt-reco-4-ns", selection="uniform")
    """
    return assemble(preset_settings(name).changed(changes))


def assemble(settings: Settings) -> MCAurora:
    """Build the search that `settings` describe, or raise a ValueError that names the setting at fault."""
    if settings.training_batch_size < 2:  # Autoencoders would call it batch_size, which is another flag.
        raise ValueError(f"training_batch_size must be at least 2, not {settings.training_batch_size}")
    autoencoders = Autoencoders(
        online=settings.online,
        period=settings.period,
        quantiles=settings.quantiles,
        diversity=settings.diversity,
        diversity_weight=settings.diversity_weight,
        epochs=settings.epochs,
        batch_size=settings.training_batch_size,
        learning_rate=settings.learning_rate,
        validation_share=settings.validation_share,
    )
    return MCAurora(
        task=tasks.BipedalWalker(
            episodes=settings.episodes,
            steps=settings.steps,
            windows=settings.windows,
            hidden=settings.hidden,
            published_features=settings.published_features,
            gpu_kernel=settings.gpu_kernel,
        ),
        containers=Grids(settings.grids),
        descriptors=HandFeatures() if settings.descriptors == "hand" else autoencoders,
        emitter=GeneticEmitter(
            selection=settings.selection,
            variation=PolynomialMutation(settings.mutation_probability, settings.mutation_eta),
            random_share=settings.random_share,
        ),
        shared=settings.shared,
        batch_size=settings.batch_size,
        initial_population=settings.initial_population,
        depot_size=settings.depot_size,
    )
