"""Hashes of a user's world and code, which tell whether a run may be resumed. They are the same in every process.

A traced function is hashed by its jaxpr, so comments, names and the place of its file do not count, while constants and
the helpers that it calls do.
"""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxworld.backend import use_backend
from jaxworld.backend.keys import unwrap_key
from jaxworld.core.action import Action
from jaxworld.core.stage import declared_attributes
from jaxworld.core.state import State
from jaxworld.core.step import call_stage
from jaxworld.core.world import World
from jaxworld.rollouts.user_functions import report_failures
from jaxworld.storage.checkpoints.serialise import serialise_tree

DIGEST_LENGTH = 12  # hexadecimal digits

_DIGEST = re.compile(r" (world|observe|encoder|learner)=(\w+)")
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_LABEL_PARAMS = ("name", "debug_info")  # of a jaxpr's equation


def add_digests(fingerprint: str, digests: Mapping[str, str]) -> str:
    """Appends digests to a run's fingerprint. Their names are "world", "observe", "encoder" and "learner"."""
    return fingerprint + "".join(f" {name}={digest}" for name, digest in digests.items())


def split_digests(fingerprint: str) -> tuple[str, dict[str, str]]:
    """Undoes `add_digests`."""
    return _DIGEST.sub("", fingerprint), dict(_DIGEST.findall(fingerprint))


def function_digest(function: Callable[..., Any], *example_args: Any) -> str:
    """Hashes what a function computes on arguments of these shapes."""
    # In this back end a frame is one opaque equation, whichever back end the run uses.
    with use_backend("kernels"):
        closed_jaxpr = jax.make_jaxpr(lambda *args: function(*args))(*example_args)  # a new function is never cached
    return _hash(_describe(closed_jaxpr))


def world_digest(world: World) -> str:
    """Hashes what a world's fingerprint leaves out: its parameters, weights and view, and the code of users' stages.

    Raises:
        JaxworldValueError: If one of those stages fails, or returns a wrong state.
    """
    structure, arrays = serialise_tree(world.replace(name="", options="{}"))
    parts = [json.dumps(structure), *_describe(list(arrays.values()))]
    key = jax.random.key(0)
    for name in user_stage_names(world):
        stage: Any = world.stages[name]
        with report_failures(f"stage {name!r} ({type(stage).__name__})"):
            state = jax.eval_shape(World.reset, world, key)
            parts.append(function_digest(functools.partial(_run_stage, name), world, state, key))
        parts.append(repr((tuple(stage.writes), getattr(stage, "period", 1), list(declared_attributes({name: stage})))))
    return _hash(iter(parts))


def user_stage_names(world: World) -> tuple[str, ...]:
    """Returns the names of the stages that hold a class or a function of the user's."""
    structures = {name: json.dumps(serialise_tree(stage)[0]) for name, stage in world.stages.items()}
    return tuple(name for name, text in structures.items() if re.search('"kind": "(foreign|opaque)"', text))


def _run_stage(name: str, world: World, state: State, key: jax.Array) -> tuple[Any, State]:
    stage: Any = world.stages[name]
    memory = stage.init(world, state) if hasattr(stage, "init") else None
    return memory, call_stage(world, name, stage, state, Action().for_players(world.seats), key)


def _hash(parts: Iterator[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:DIGEST_LENGTH]


def _describe(node: Any) -> Iterator[str]:
    """Yields lines of text that stand for any part of a jaxpr."""
    if isinstance(node, Jaxpr):
        yield from _describe_jaxpr(node)
        yield from _describe(getattr(node, "consts", ()))  # newer versions of JAX merge this class with the next
    elif isinstance(node, ClosedJaxpr):
        yield from _describe((node.jaxpr, node.consts))
    elif isinstance(node, tuple | list):
        yield f"{len(node)} items"
        for item in node:
            yield from _describe(item)
    elif hasattr(node, "__array__") and not isinstance(node, type):
        array = np.asarray(unwrap_key(node) if isinstance(node, jax.Array) else node)
        yield f"{array.dtype}{array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
    else:
        yield _ADDRESS.sub("", repr(node))


def _describe_jaxpr(jaxpr: Jaxpr) -> Iterator[str]:
    """Variables are numbered in order of appearance, since each trace makes new ones."""
    numbers: dict[Any, int] = {}

    def describe_atoms(*atoms: Any) -> Iterator[str]:
        for atom in atoms:
            if isinstance(atom, Literal):
                yield from _describe(np.asarray(atom.val))
            else:
                yield f"{numbers.setdefault(atom, len(numbers))}: {atom.aval.str_short()}"

    yield from describe_atoms(*jaxpr.constvars, *jaxpr.invars)
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        params = [value for name, value in sorted(equation.params.items()) if name not in _LABEL_PARAMS]
        if equation.primitive.name.startswith("custom_"):  # its derivative rules print their files and lines
            params = [param for param in params if isinstance(param, Jaxpr | ClosedJaxpr)]
        yield from _describe(params)
        yield from describe_atoms(*equation.invars, *equation.outvars)
    yield from describe_atoms(*jaxpr.outvars)
