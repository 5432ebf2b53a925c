"""Episodes as observations of fixed size: their means over equal stretches of time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcaurora_jax.tasks.checks import check_count, check_shape


def window_of(step: Any, steps: int, windows: int) -> Any:
    """The window that a step, counted from 0, falls in."""
    return step * windows // steps


def check_windows(windows: int, steps: int) -> None:
    check_count("windows", windows)
    if windows > steps:
        raise ValueError(f"windows must be at most steps ({steps}), not {windows}")


def means_of_sums(sums: Any, steps: int) -> Any:
    """From `sums [N, episodes, windows, D]` over the steps lived, to means `[N, episodes × D, windows]`."""
    windows = sums.shape[2]
    lengths = np.bincount(window_of(np.arange(steps), steps, windows)).astype(np.float32)
    return (sums.swapaxes(2, 3) / lengths).reshape(len(sums), -1, windows)


def window_means(observations: ArrayLike, lengths: ArrayLike, windows: int) -> np.ndarray:
    """Window episodes in NumPy, as the built-in tasks do. Whatever follows an episode's end counts as 0.

    Args:
        observations: [N, steps, D], or [N, episodes, steps, D].
        lengths: [N] or [N, episodes], the steps lived.

    Returns:
        [N, episodes × D, windows].
    """
    observations, lengths = np.asarray(observations, np.float32), np.asarray(lengths)
    if observations.ndim not in (3, 4):
        raise ValueError(
            f"observations must have shape [N, steps, D] or [N, episodes, steps, D], not {observations.shape}"
        )
    check_shape("lengths", lengths.shape, observations.shape[:-2])
    steps, size = observations.shape[-2:]
    check_windows(windows, steps)
    time = np.arange(steps)
    lived = np.where(time[:, None] < lengths[..., None, None], observations, 0)
    starts = np.searchsorted(window_of(time, steps, windows), np.arange(windows))
    sums = np.add.reduceat(lived, starts, axis=-2)
    return means_of_sums(sums.reshape(len(sums), -1, windows, size), steps)
