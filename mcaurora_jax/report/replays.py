"""One elite's episode as a GIF, and the same episode in Gymnasium."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mcaurora_jax.errors import check_seed
from mcaurora_jax.experiment.folder import RunFolder
from mcaurora_jax.experiment.query import Target, front_near
from mcaurora_jax.experiment.saved_search import SavedSearch, read_search
from mcaurora_jax.experiment.settings import as_typed
from mcaurora_jax.report.gif import walking_gif
from mcaurora_jax.tasks.walker import BipedalWalker
from mcaurora_jax.tasks.walker_film import Course, film


class Episode(NamedTuple):
    total: float
    """The return."""
    steps: int

    @classmethod
    def of(cls, rewards: np.ndarray) -> "Episode":
        return cls(float(rewards.sum()), len(rewards))


class Replay(NamedTuple):
    gif: Path
    container: int
    cell: tuple[int, ...]
    """Its place along each axis."""
    fitness: float
    """From the evaluation that won the cell."""
    episode: Episode
    """The one in the GIF."""
    gymnasium: Episode | None
    """In Box2D, on the same terrain and after the same push."""


def replay(
    folder: str | os.PathLike,
    *,
    container: int | None = None,
    cell: Sequence[int] | None = None,
    target: Target | None = None,
    seed: int = 0,
    gymnasium: bool = False,
    out: str | os.PathLike | None = None,
) -> Replay:
    """Film a new episode of one elite of the run in `folder`: the fittest, unless a cell or target is given.

    Args:
        container: the grid to look in. By default the first for a cell or a descriptor, and otherwise all.
        cell: a place along each axis of that grid, such as `(3, 12)`.
        target: picks the elite nearest to a descriptor, `[0.2, 0.7]`, or to features, `{"hull_x": 12}`.
        seed: picks the terrain and the initial push.
        gymnasium: also run the episode in Box2D. Both then use the terrain and push of Gymnasium's `seed`.
        out: the GIF's path. By default it goes into `folder`, named after the cell and seed.
    """
    check_seed(seed)
    if out is not None and Path(out).suffix.lower() != ".gif":
        raise ValueError(f"out must be a file name that ends in .gif, not {out}")
    source = RunFolder(Path(folder))
    search = read_search(source)
    task, elites = search.algo.task, search.elites
    row = _chosen_row(source, search, container, cell, target)
    if not isinstance(task, BipedalWalker):
        raise ValueError(f"only walkers can be replayed, and this run's task is {type(task).__name__}")

    container = int(elites.container[row])
    cell = tuple(map(int, np.unravel_index(elites.cell[row], search.settings.grids[container])))
    name = f"grid{container}-cell{'x'.join(map(str, cell))}-seed{seed}{'-gymnasium' * gymnasium}.gif"
    path = Path(out or source.path / name)
    course, reference = (
        _in_box2d(task, elites.genomes[row], seed) if gymnasium else (Course.random(seed), None)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    (filmed,) = film(task, elites.genomes[[row]], course)
    RunFolder(path.parent).write(path.name, walking_gif(filmed, course.heights))
    return Replay(path, container, cell, float(elites.fitness[row]), Episode.of(filmed.rewards), reference)


def _chosen_row(
    folder: RunFolder,
    search: SavedSearch,
    container: int | None,
    cell: Sequence[int] | None,
    target: Target | None,
) -> int:
    elites, shapes = search.elites, search.settings.grids
    if target is not None:
        if cell is not None:
            raise ValueError("give a cell or a target, not both")
        return front_near(folder.path, target, container)[0].row
    if container is None and cell is None:
        return int(elites.fitness.argmax())
    container = container or 0
    if not 0 <= container < len(shapes):
        raise ValueError(f"container must be from 0 to {len(shapes) - 1}, not {container}")
    rows, shape = np.flatnonzero(elites.container == container), shapes[container]
    if not len(rows):
        raise ValueError(f"grid {container} is empty")
    if cell is None:
        return int(rows[elites.fitness[rows].argmax()])
    if len(cell) != len(shape) or not all(0 <= place < size for place, size in zip(cell, shape, strict=True)):
        last = as_typed(tuple(size - 1 for size in shape))
        raise ValueError(
            f"grid {container} has no cell {as_typed(tuple(cell))}; its cells count from 0 up to {last}"
        )
    places = np.column_stack(np.unravel_index(elites.cell[rows], shape))
    gaps = np.linalg.norm(places - cell, axis=1)
    if gaps.min() > 0:
        nearest = as_typed(tuple(places[gaps.argmin()]))
        raise ValueError(
            f"cell {as_typed(tuple(cell))} of grid {container} is empty; the nearest elite is in {nearest}"
        )
    return int(rows[gaps.argmin()])


def _in_box2d(task: BipedalWalker, genome: np.ndarray, seed: int) -> tuple[Course, Episode]:
    if not all(map(find_spec, ("gymnasium", "Box2D", "pygame"))):
        raise ValueError("the replay in Gymnasium needs an extra: pip install 'mcaurora_jax[gymnasium]'")
    from mcaurora_jax.tasks.walker_reference import numpy_controller, reference_episode

    reference = reference_episode(numpy_controller(task.policy, genome), seed, task.steps)
    return Course(reference.heights, reference.push), Episode.of(reference.rewards)
