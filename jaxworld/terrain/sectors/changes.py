"""Sectors and lines that scripts and rules change by tag: what may change, the tables that find a tag, and the state.

A group is all the sectors of a level that share a tag, or all the lines that share an id. Textures and damage are kept
for each group. Heights and light are kept for each sector, in `SectorState.shift`. Group 0, member 0 and mover 0 stand
for whatever never changes, and are never written.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxworld.ops.indexing import take

MAX_TAG = 65_535  # of a sector or a line that can change
MAX_TEXTURES = 64  # in a level's `flats`, and in its `wall_textures`
AT_REST = -1  # the age of a plane that does not move
SURFACES_PER_LINE = 6  # two sides of three parts


@dataclass(frozen=True)
class SectorChanges:
    """What may change in one level. A world pays only for what is set here."""

    floors: bool = False  # the floors of tagged sectors move
    ceilings: bool = False
    crush: bool = False  # a move may hurt the bodies that it squeezes
    waggle: bool = False  # floors bob up and down
    neighbours: bool = False  # a move's goal may be measured from the neighbouring sectors
    damage: bool = False
    lights: bool = False
    flats: tuple[str, ...] = ()  # the textures that floors and ceilings may get
    wall_textures: tuple[str, ...] = ()  # those that lines with an id may get
    tags: frozenset[int] | None = None  # the sectors' tags that may change; None for all, with 0 for untagged sectors

    def __or__(self, other: "SectorChanges") -> "SectorChanges":
        """Returns what either may change. The textures of the left operand keep their indices."""
        if self == SectorChanges():
            return other
        flags = ("floors", "ceilings", "crush", "waggle", "neighbours", "damage", "lights")
        return SectorChanges(
            **{flag: getattr(self, flag) or getattr(other, flag) for flag in flags},
            flats=self.flats + other.flats,
            wall_textures=self.wall_textures + other.wall_textures,
            tags=None if self.tags is None or other.tags is None else self.tags | other.tags,
        )


class Waggles(struct.PyTreeNode):
    """The sine wave that each floor follows."""

    amplitude: Float[Array, " planes"]  # units; 0 for a floor that moves straight to its goal
    frequency: Float[Array, " planes"]  # turns per tick
    phase: Float[Array, " planes"]  # turns
    ticks: Int[Array, " planes"]  # at the full amplitude; 0 for ever


class PlaneMoves(struct.PyTreeNode):
    """The moves of floors and ceilings that are under way. Planes are numbered as movers."""

    age: Int[Array, " planes"]  # the steps taken so far, or AT_REST
    goal: Float[Array, " planes"]  # the shift at which it stops
    velocity: Float[Array, " planes"]  # units per tick, upwards
    crush: Float[Array, " planes"] | None  # damage per hit; a body blocks the plane unless it is above 0
    waggles: Waggles | None
    # These let a tick skip the arrays above. Each has a flag for the floors and one for the ceilings.
    has_moving: Bool[Array, "2"]
    has_new: Bool[Array, "2"]  # whether some plane has yet to take its first step


class FloorDamage(struct.PyTreeNode):
    """How floors hurt the players who stand on them."""

    amount: Float[Array, "*n"]  # health per hit; a negative amount heals
    interval: Int[Array, "*n"]  # ticks between hits
    leakiness: Float[Array, "*n"]  # the probability that a hit gets through a radiation suit


class LightFades(struct.PyTreeNode):
    """Lights that fade or glow. Each starts `excess` above its shift, and falls to that at a steady rate."""

    excess: Float[Array, " members"]  # light levels
    since: Int[Array, " members"]  # the level's clock at the start
    ticks: Float[Array, " members"]  # that one fade takes; at least 1
    cycles: Bool[Array, " members"]  # it rises again, and so glows for ever

    def offset(self, member: Int[Array, "*n"], clock: Int[Array, ""]) -> Float[Array, "*n"]:
        """Returns what is added to the light of some sectors, after the tick before `clock`."""
        progress = jnp.maximum(clock - 1 - take(self.since, member), 0).astype(float) / take(self.ticks, member)
        glow = jnp.abs(progress - 2 * jnp.floor(progress / 2) - 1)
        fade = jnp.maximum(1 - progress, 0)
        return jnp.round(take(self.excess, member) * jnp.where(take(self.cycles, member), glow, fade))


class ChangeState(struct.PyTreeNode):
    """What scripts and rules have changed: `state.terrain.changes`. What cannot change is None."""

    moves: PlaneMoves | None
    damage: FloorDamage | None  # by group; the interval is 0 while the level's own damage holds
    fades: LightFades | None
    # 1 + the index of the new texture, or 0. Each group's floor and ceiling come first, and then each line group's
    # surfaces, by side and part.
    textures: UInt8[Array, " surfaces"] | None


class ChangeTables(struct.PyTreeNode):
    """Finds the sectors and lines that a tag names. A level's members are its changing sectors, sorted by group."""

    tag_group: Int[Array, "levels tags"]  # by tag; the last entry is 0
    first_member: Int[Array, "levels groups+1"]
    member_sector: Int[Array, "levels members"]
    sector_group: Int[Array, " sectors"]
    neighbours: Int[Array, "levels members neighbours"] | None  # sectors, padded with 0
    light: Float[Array, "levels members"] | None  # at the start
    light_mover: Int[Array, "levels members"] | None
    line_group: Int[Array, "levels ids"] | None  # by id; the last entry is 0
    planes: int = struct.field(pytree_node=False)  # the leading movers that cover all floors and ceilings, or 0
    surfaces: int = struct.field(pytree_node=False)  # the length of `ChangeState.textures`, or 0
    has_crush: bool = struct.field(pytree_node=False)
    has_waggle: bool = struct.field(pytree_node=False)
    has_damage: bool = struct.field(pytree_node=False)

    @property
    def groups(self) -> int:
        """The most groups of sectors in any level, with group 0."""
        return self.first_member.shape[1] - 1

    def start(self) -> ChangeState:
        """Returns the state in which nothing has changed."""
        damage = None
        if self.has_damage:
            damage = FloorDamage(jnp.zeros(self.groups), jnp.zeros(self.groups, jnp.int32), jnp.zeros(self.groups))
        fades = None
        if self.light is not None:
            members = self.light.shape[1]
            fades = LightFades(
                jnp.zeros(members), jnp.zeros(members, jnp.int32), jnp.ones(members), jnp.zeros(members, bool)
            )
        textures = jnp.zeros(self.surfaces, jnp.uint8) if self.surfaces else None
        return ChangeState(self._no_moves() if self.planes else None, damage, fades, textures)

    def _no_moves(self) -> PlaneMoves:
        zeros = jnp.zeros(self.planes)
        return PlaneMoves(
            age=jnp.full(self.planes, AT_REST, jnp.int32),
            goal=zeros,
            velocity=zeros,
            crush=zeros if self.has_crush else None,
            waggles=Waggles(zeros, zeros, zeros, jnp.zeros(self.planes, jnp.int32)) if self.has_waggle else None,
            has_moving=jnp.zeros(2, bool),
            has_new=jnp.zeros(2, bool),
        )
