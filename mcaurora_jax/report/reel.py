"""Packing the episodes of many walkers into the room that a page has for them.

A frame is seven bytes: the changes in the hull's x and y and in the five angles. The player finds
the limbs' places from the joints, and interpolates between frames.
"""

import base64
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from mcaurora_jax.physics.bodies import HULL
from mcaurora_jax.tasks.walker_film import Film

_CHANNELS = 7
_HEADER_BYTES = 4 * (2 + 2 * _CHANNELS)
_JSON_BYTES = 6  # Quotes, a comma and base64's padding.
_FINEST_STRIDE, _COARSEST_STRIDE = 2, 4  # Steps a frame. Beyond 4, a quick gait is lost.


def pack(films: Iterable[Film], count: int, steps: int, room: int) -> dict[str, Any]:
    """Fit `count` films of up to `steps` into `room` bytes of JSON: drop frames first, then the end."""
    frames = max(2, (3 * (room // count - _JSON_BYTES) // 4 - _HEADER_BYTES) // _CHANNELS)
    stride = min(max(math.ceil((steps - 1) / (frames - 1)), _FINEST_STRIDE), _COARSEST_STRIDE)
    shown = min(steps, (frames - 1) * stride + 1)
    return {"stride": stride, "shownSteps": shown, "films": [_packed(each, stride, shown) for each in films]}


def _packed(episode: Film, stride: int, shown: int) -> str:
    """In base64: the length, return, first frame and each channel's unit as float32, then the changes."""
    last = min(len(episode.rewards), shown) - 1
    poses = episode.poses[np.minimum(np.arange(0, last + stride, stride), last)].astype(float)
    frames = np.column_stack([poses[:, HULL, :2], poses[:, :, 2]])
    # Rounding can add one unit to a change, which must still fit in a signed byte.
    units = np.abs(np.diff(frames, axis=0)).max(axis=0, initial=1e-3) / 126
    changes = np.diff(np.round((frames - frames[0]) / units), axis=0).astype(np.int8)
    header = np.array([len(episode.rewards), episode.rewards.sum(), *frames[0], *units], "<f4")
    return base64.b64encode(header.tobytes() + changes.tobytes()).decode()
