"""A task that draws itself. With one more method, `report` plays its elites and `replay` films them."""

import tempfile
from pathlib import Path

import jax.numpy as jnp

import mcaurora_jax as mc


def path(genome):
    """[12, 2]: where a turtle stands after each step, when each gene is a turn."""
    headings = jnp.cumsum(genome)
    return jnp.cumsum(jnp.stack([jnp.cos(headings), jnp.sin(headings)], axis=1), axis=0)


class Turtle(mc.tasks.Function):
    def draw(self, key, genome):
        """[frames, lines, points, 2]: one line, which has grown by a point in each frame."""
        steps = jnp.arange(len(genome))
        return path(genome)[jnp.minimum(steps[:, None], steps)][:, None]


task = Turtle(lambda genome: (-jnp.mean(genome**2), path(genome).T), genome_size=12, fitness_range=(-1, 0))

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        sizes = {"batch_size": 100, "initial_population": 100, "evaluations": 1000, "depot_size": 500}
        settings = {"task": "drawing_task:task", "descriptors": "pca", "grids": [(10, 10)], **sizes}
        (folder,) = mc.sweep(["qt-reco-4-ns"], seeds=[0], out=out, **settings)
        # Filming imports the module that the run names, so it has to be asked for.
        shown = mc.replay(folder, trust=True, out=Path(out, "turtle.gif"))
        print(f"Cell {shown.cell} is filmed in a GIF of {shown.gif.stat().st_size:,} bytes")
