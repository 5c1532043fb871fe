"""The registry of what scripts can ask for, and what such an operation is given.

There are three sorts. A query only returns a number. A control changes the machine, and an effect changes the world.
Those two may return a number too, which is 1 if they do not. An operation whose name has a colon, such as
"set_property:speed", is given what follows it as a second argument.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.stages.acs.machine import NOBODY, Machine
from jaxworld.stages.attributes import TID

if TYPE_CHECKING:
    from jaxworld.stages.acs.stage import Scripts

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

QUERIES: dict[str, Callable[..., Any]] = {}
CONTROLS: dict[str, Callable[..., Any]] = {}
EFFECTS: dict[str, Callable[..., Any]] = {}


def query(function: Function) -> Function:
    """Registers a query under the function's name."""
    QUERIES[function.__name__] = function
    return function


def control(function: Function) -> Function:
    """Registers a control under the function's name."""
    CONTROLS[function.__name__] = function
    return function


def effect(function: Function) -> Function:
    """Registers an effect under the function's name."""
    EFFECTS[function.__name__] = function
    return function


class Call(NamedTuple):
    """One thread's call of an operation."""

    stage: Scripts
    world: World
    state: State
    action: Action
    machine: Machine
    thread: Int[Array, ""]
    rng: HashRng
    arguments: tuple[Int[Array, ""], ...] = ()  # always eight; those that the operation lacks hold anything
    result_cell: Int[Array, ""] | int = 0

    @property
    def activator(self) -> Int[Array, ""]:
        """The slot of the entity on whose behalf the thread runs, or NOBODY if there is none or it is gone."""
        threads = self.machine.threads
        entities = self.state.entities
        slot = take(threads.activator, self.thread)
        index = jnp.maximum(slot, 0)
        exists = take(entities.active, index) & (take(entities.id, index) == take(threads.activator_id, self.thread))
        return jnp.where(exists, slot, NOBODY)

    def select(self, tid: Int[Array, ""]) -> Bool[Array, " slots"]:
        """Returns which entities have a thing id. 0 stands for the activator."""
        entities = self.state.entities
        has_tid = entities.active & (TID.read(entities) == tid.astype(float))
        return jnp.where(tid == 0, jnp.arange(len(has_tid)) == self.activator, has_tid)

    def find(self, tid: Int[Array, ""]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """Returns the slot of the newest entity with a thing id, and whether there is any."""
        ids = jnp.where(self.select(tid), self.state.entities.id, 0)
        newest = jnp.max(ids)
        slot = jnp.max(jnp.where(ids == newest, jnp.arange(len(ids), dtype=jnp.int32), 0))
        return slot, newest > 0

    def look_up(self, table: Array, string: Int[Array, ""]) -> Array:
        """Returns a string's row in one of the tables of `Strings` or `Items`."""
        last = table.shape[1] - 1
        return take(table, (self.state.terrain.index, jnp.where((string >= 0) & (string < last), string, last)))


def run_operation(registry: dict[str, Callable[..., Any]], name: str, call: Call) -> Any:
    """Calls the operation of that name."""
    function, *parameters = name.split(":")
    return registry[function](call, *parameters)


def is_registered(registry: dict[str, Callable[..., Any]], name: str) -> bool:
    """Returns whether an operation is of the sort that a registry holds."""
    return name.partition(":")[0] in registry


def branch(flag: Bool[Array, ""], update: Callable[[T], T], value: T) -> T:
    """Like `update_if`, but it skips on an accelerator too, where an interpreter waits for the device anyway."""
    return if_any_in_batch(flag, lambda old: tree_where(flag, update(old), old), value, is_costly=True)


def as_word(value: Any) -> Int[Array, ""]:
    """Converts an operation's result, such as a truth value, to the machine's integer."""
    return lax.convert_element_type(value, jnp.int32)
