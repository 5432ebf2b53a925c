"""The public names of the package."""

from mcaurora_jax import metrics, tasks
from mcaurora_jax.algorithm import Info, MCAurora, State
from mcaurora_jax.containers import Grids
from mcaurora_jax.descriptors import Autoencoders, HandFeatures
from mcaurora_jax.emitters import GeneticEmitter, Offspring, PolynomialMutation
from mcaurora_jax.experiment.assembly import preset
from mcaurora_jax.metrics import Statistics, assess, cqd, cqd_hypervolume, cqd_threshold, measure, yardstick
from mcaurora_jax.physics.tuning import compiler_options
from mcaurora_jax.types import DescriptorModel, Evaluation, Task

__all__ = [
    "Autoencoders",
    "DescriptorModel",
    "Evaluation",
    "GeneticEmitter",
    "Grids",
    "HandFeatures",
    "Info",
    "MCAurora",
    "Offspring",
    "PolynomialMutation",
    "State",
    "Statistics",
    "Task",
    "assess",
    "compiler_options",
    "cqd",
    "cqd_hypervolume",
    "cqd_threshold",
    "measure",
    "metrics",
    "preset",
    "tasks",
    "yardstick",
]
