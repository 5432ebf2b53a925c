"""Real commands that are killed or stopped. `KILLS=30 pytest tests/test_durability.py` is the long form."""

import itertools
import os
import signal
import time
from functools import partial

import chex
import numpy as np
import pytest

KILLS = int(os.environ.get("KILLS", 3))
RUN = [
    *("--task", "arm", "--descriptors", "autoencoders", "--grids", "12x12", "12x12", "--period", "60"),
    *("--batch-size", "40", "--initial-population", "80"),
    *("--depot-size", "400", "--strategy-population", "20"),
    *("--training-batch-size", "64", "--evaluations", str(1200 + 200 * KILLS), "--epochs", "300"),
]


@pytest.fixture(scope="module")
def start(python):
    return partial(python, 1, "-m", "mcaurora_jax")


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.0005)


def generations(folder):
    path = folder / "metrics.csv"
    return max(path.read_text().count("\n") - 1, 0) if path.exists() else 0


def results(folder):
    return dict(np.load(folder / "elites.npz")), np.loadtxt(folder / "metrics.csv", str, delimiter=",")


def test_a_run_that_is_killed_again_and_again_ends_like_one_that_is_not(start, tmp_path):
    whole, killed, random = tmp_path / "whole", tmp_path / "killed", np.random.default_rng(0)
    assert start("run", "--out", whole, *RUN).wait() == 0
    trainings = np.flatnonzero(np.genfromtxt(whole / "metrics.csv", delimiter=",", names=True)["retrained"])
    assert len(trainings) > 3
    goals = np.sort(random.integers(1, generations(whole) // 2, KILLS))
    aside, caught = killed / "checkpoint.npz.partial", []

    command = "run", "--out", killed, *RUN, "--checkpoint-seconds", "0"
    for goal, moment in zip(goals, itertools.cycle(("checkpoint", "training", "any"))):
        stale = killed.exists() and (killed / "metrics.csv").stat().st_mtime_ns
        process, command = start(*command), ("resume", killed)
        if moment == "training":
            goal = min(trainings[trainings >= max(goal, generations(killed))], default=goal)
        wait_until(lambda goal=goal: generations(killed) >= goal, process)
        wait_until(lambda stale=stale: (killed / "metrics.csv").stat().st_mtime_ns != stale, process)
        wait_until(lambda goal=goal: generations(killed) >= goal, process)
        if moment == "checkpoint":
            wait_until(aside.exists, process)
        else:
            time.sleep(random.uniform(0.04, 0.08) if moment == "training" else random.uniform(0, 0.08))
        process.kill()
        process.communicate()
        caught.append("checkpoint" if aside.exists() else "training" * (generations(killed) in trainings))
    print({moment or "other": caught.count(moment) for moment in set(caught)})

    assert start("resume", killed).wait() == 0
    chex.assert_trees_all_equal(results(killed)[0], results(whole)[0])
    np.testing.assert_array_equal(results(killed)[1], results(whole)[1])


def test_a_signal_does_not_wait_for_a_training_that_would_take_days(start, tmp_path):
    def stop(process, number):
        process.send_signal(number)
        output, _ = process.communicate(timeout=60)
        assert process.returncode == 130
        assert f"Continue with: mcaurora resume {tmp_path}" in output

    compiling = start("run", "--out", tmp_path, *RUN, "--epochs", "500000000")
    compiling.stdout.readline()
    stop(compiling, signal.SIGTERM)

    training = start("resume", tmp_path)
    wait_until((tmp_path / "checkpoint.npz").exists, training)
    stop(training, signal.SIGINT)
    assert np.load(tmp_path / "checkpoint.npz")["evaluations"] == 40
