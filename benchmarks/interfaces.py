"""Time each command beside the library call that does the same, and beside pyribs where that has the feature.

    python benchmarks/interfaces.py [--run DIR]

The search is MAP-Elites with iso+line on the planar arm, which pyribs can do too. Ours also writes a run
folder, with the log, a checkpoint, a picture and the yardstick. The first library call compiles. The command
starts a process and finds those programs in the cache; pyribs is likewise timed as a process of its own.
--run adds the commands that read a run, for one of your own.
"""

import argparse
import contextlib
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import mcaurora_jax as mc

SIZES = {"small": (20, 150, 15_000), "large": (150, 5000, 5_000_000)}  # Grid side, batch, evaluations.
PYRIBS_SEARCH = """
import numpy as np
from ribs.archives import GridArchive
from ribs.emitters import IsoLineEmitter
from ribs.schedulers import Scheduler

archive = GridArchive(solution_dim=12, dims=[{side}] * 2, ranges=[(-1, 1)] * 2, dtype=np.float32)
first = np.random.random(({batch}, 12))
emitter = IsoLineEmitter(archive, initial_solutions=first, bounds=[(0, 1)] * 12, batch_size={batch})
scheduler = Scheduler(archive, [emitter])
for _ in range(1 + {evaluations} // {batch}):
    genomes = scheduler.ask()
    angles = np.cumsum(2 * np.pi * (genomes - 0.5), axis=1)
    scheduler.tell(-genomes.std(1), np.stack([np.cos(angles).mean(1), np.sin(angles).mean(1)], axis=1))
"""
PYRIBS_SCORE = """
import numpy as np
from ribs.archives import GridArchive, cqd_score

elites = np.load({path!r})
archive = GridArchive(solution_dim=1, dims=[{side}] * 2, ranges=[(0, 1)] * 2, dtype=np.float32)
archive.add(elites["fitness"][:, None], elites["fitness"], elites["descriptors"])
targets = np.random.random((1, 10_000, 2)).astype(np.float32)
scales = dict(obj_min=-0.5, obj_max=0, dist_max=2**0.5)
cqd_score(archive, iterations=1, target_points=targets, penalties=10, **scales)
"""


def seconds(call):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        call()
    return time.perf_counter() - start


def process(*arguments):
    return partial(
        subprocess.run, [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )


command = partial(process, "-m", "mcaurora_jax")


def show(name, library, command, peer=None):
    times = [call and seconds(call) for call in (library, library, command, peer)]
    cells = [f"{spent:9.2f}" if spent else " " * 9 for spent in times]
    print(f"{name:16}", *cells, f"{times[3] / times[2]:8.1f}×" if peer else "", flush=True)


def readers(label, run, out):
    target = [0.3, 0.6]
    show(f"report, {label}", partial(mc.write_report, run, out), command("report", run, "--out", out))
    gif = out / "replay.gif"
    show(f"replay, {label}", partial(mc.replay, run, out=gif), command("replay", run, "--out", gif))
    show(f"query, {label}", partial(mc.front_near, run, target), command("query", run, *target))


def on_the_arm(label, side, batch, evaluations, scratch):
    config, runs, seeds = scratch / f"{label}.toml", scratch / label, itertools.count(1)
    config.write_text(
        f"task = 'arm'\ndescriptors = 'hand'\nemitters = ['isoline']\ngrids = [[{side}, {side}]]\n"
        f"batch_size = {batch}\ninitial_population = {batch}\nevaluations = {evaluations}\n"
    )
    run = runs / "seed0"
    show(
        f"run, {label}",
        lambda: mc.sweep([config], [next(seeds)], scratch),
        command("run", config, "--out", run),
        process("-c", PYRIBS_SEARCH.format(side=side, batch=batch, evaluations=evaluations)),
    )
    readers(label, run, scratch / "drawn")
    show(f"compare, {label}", partial(mc.compare, runs), command("compare", runs))
    path = str(run / "elites.npz")
    peer = process("-c", PYRIBS_SCORE.format(path=path, side=side))
    show(f"score, {label}", partial(mc.score, path), command("score", path), peer)
    show(f"resume, {label}", None, command("resume", run, "--evaluations", evaluations + batch))
    print(f"{len(np.load(path)['fitness']):,} elites")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", type=Path, metavar="DIR")
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        mc.configure()
        print(f"{'Seconds':16}", *(f"{title:>9}" for title in ("1st call", "2nd call", "Command", "pyribs")))
        show("--help", None, command("--help"))
        for label in arguments.sizes:
            on_the_arm(label, *SIZES[label], Path(scratch))
        if arguments.run:
            readers("yours", arguments.run, Path(scratch, "drawn"))


if __name__ == "__main__":
    main()
