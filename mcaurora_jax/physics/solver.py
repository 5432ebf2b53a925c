"""One step of whole walkers, before impacts: velocity sweeps, integration and position sweeps."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mcaurora_jax.physics import contact_solver, joints
from mcaurora_jax.physics.bodies import (
    BODIES,
    LINEAR_SLOP,
    SHAPES,
    TIME_STEP,
    Material,
    Pose,
    Velocity,
    integrate,
)
from mcaurora_jax.physics.collision import Manifold
from mcaurora_jax.physics.contact_solver import VELOCITY_SWEEPS, ContactConstraint
from mcaurora_jax.physics.contacts import Impulses
from mcaurora_jax.physics.joints import JOINTS, SOLVING_ORDER, JointConstraint, JointState, Motor
from mcaurora_jax.physics.tuning import in_stages, one_call, one_pass
from mcaurora_jax.physics.vectors import Tree, stack, take

POSITION_SWEEPS = 60
CORRECTION_RATE = 0.2
ALLOWED_OVERLAP = 3 * LINEAR_SLOP


class Solution(NamedTuple):
    poses: Pose
    """[5, N]"""
    velocities: Velocity
    """[5, N]"""
    joints: JointState
    """[4, N]"""
    impulses: Impulses
    """[SLOTS, 5, N]"""
    converged: Array
    """[N], whether the position sweeps ended within tolerance."""


def solve(
    poses: Pose,
    velocities: Velocity,
    joint_states: JointState,
    motors: Motor,
    manifolds: Manifold,
    impulses: Impulses,
    used: Array,
) -> Solution:
    """Advance N walkers by a step. Shapes are those of `Solution`; `used [5]` counts each body's slots."""
    bodies = jnp.arange(len(BODIES), dtype=jnp.int32)[:, None]
    constraints = contact_solver.prepare(bodies, poses, manifolds)
    held = contact_solver.where_solved(constraints, impulses, jax.tree.map(jnp.zeros_like, impulses))
    materials = Material(*jnp.array([shape.material for shape in SHAPES], jnp.float32).T[..., None])
    velocities = contact_solver.warm_start(materials, velocities, constraints, held)
    each_velocity, joint_constraints, each_joint = _start_joints(
        _rows(poses), _rows(velocities), _rows(motors), _rows(joint_states)
    )
    each_velocity, each_joint, each_held = one_call(_sweep_velocities)(
        each_velocity, joint_constraints, each_joint, _by_body(constraints), _by_body(held), used
    )
    poses, velocities = integrate(poses, stack(each_velocity), TIME_STEP)
    limit_sides = [state.limit_side for state in each_joint]
    each_pose, converged = one_call(_sweep_positions)(_rows(poses), limit_sides, _by_body(manifolds), used)
    held = jax.tree.map(lambda *arrays: jnp.stack(arrays, axis=1), *each_held)
    impulses = contact_solver.where_solved(constraints, held, impulses)
    return Solution(stack(each_pose), velocities, stack(each_joint), impulses, converged)


def _rows(record: Tree) -> list[Tree]:
    return [take(record, row) for row in range(len(jax.tree.leaves(record)[0]))]


def _by_body(record: Tree) -> list[Tree]:
    return [take(record, (slice(None), body)) for body in BODIES]


@one_pass
def _start_joints(
    poses: list[Pose], velocities: list[Velocity], motors: list[Motor], states: list[JointState]
) -> tuple[list[Velocity], list[JointConstraint], list[JointState]]:
    """Prepare each joint, and apply its impulses of the previous step."""
    velocities, constraints, started = list(velocities), [], []
    for joint, motor, state in zip(JOINTS, motors, states, strict=True):
        parent, child = joint.parent, joint.child
        constraint, state = joints.prepare(joint, poses[parent], poses[child], motor, state)
        velocities[parent], velocities[child] = joints.apply_impulse(
            joint,
            velocities[parent],
            velocities[child],
            constraint.arms,
            state.pin,
            state.motor + state.limit,
        )
        constraints.append(constraint)
        started.append(state)
    return velocities, constraints, started


_Moving = tuple[list[Velocity], list[JointState], list[Impulses]]


def _sweep_velocities(
    velocities: list[Velocity],
    joint_constraints: list[JointConstraint],
    joint_states: list[JointState],
    constraints: list[ContactConstraint],
    impulses: list[Impulses],
    used: Array,
) -> _Moving:
    def sweep(_: Array, state: _Moving) -> _Moving:
        velocities, joint_states, impulses = state
        for index in SOLVING_ORDER:
            joint = JOINTS[index]
            solve_joint = in_stages(functools.partial(joints.solve_velocity, joint))
            velocities[joint.parent], velocities[joint.child], joint_states[index] = solve_joint(
                velocities[joint.parent],
                velocities[joint.child],
                joint_constraints[index],
                joint_states[index],
            )
        for body in BODIES:
            velocities[body], impulses[body] = contact_solver.sweep_velocity(
                SHAPES[body].material, velocities[body], constraints[body], impulses[body], used[body]
            )
        return velocities, joint_states, impulses

    return lax.fori_loop(0, VELOCITY_SWEEPS, sweep, (velocities, joint_states, impulses))


def _sweep_positions(
    poses: list[Pose], limit_sides: list[Array], manifolds: list[Manifold], used: Array
) -> tuple[list[Pose], Array]:
    """Each walker stops after the first sweep that finds all its errors within tolerance."""

    def sweep(state: tuple[Array, list[Pose], Array]) -> tuple[Array, list[Pose], Array]:
        count, poses, moving = state
        within = jnp.ones_like(moving)
        for body in BODIES:
            poses[body], deepest = contact_solver.sweep_position(
                SHAPES[body].material, poses[body], manifolds[body], used[body], moving, CORRECTION_RATE
            )
            within &= deepest >= -ALLOWED_OVERLAP
        for index in SOLVING_ORDER:
            joint = JOINTS[index]
            solve_joint = in_stages(functools.partial(joints.solve_position, joint))
            poses[joint.parent], poses[joint.child], joint_within = solve_joint(
                poses[joint.parent], poses[joint.child], limit_sides[index], moving
            )
            within &= joint_within
        return count + 1, poses, moving & ~within

    start = jnp.int32(0), poses, jnp.ones_like(limit_sides[0], bool)
    _, poses, moving = lax.while_loop(
        lambda state: (state[0] < POSITION_SWEEPS) & state[2].any(), sweep, start
    )
    return poses, ~moving
