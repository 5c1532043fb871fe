"""The networks of the events stage: one for what befalls each entity, and one for the scene as a whole."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.core.world import World
from jaxworld.learned.entities.attention import Given, Lookup, SlotAttention
from jaxworld.learned.entities.features import Crowd, Percept
from jaxworld.learned.entities.sampling import Drawer

LIVES, DIES, VANISHES = _ENDS = range(3)
LONGEST_LULL = 191  # ticks that are told apart
# A newborn's place, its velocity and its yaw's cosine and sine are given in these units. One that comes from nowhere
# has its x and y as a share of the level's bounds instead, from -1 to 1.
BIRTH_UNITS = (32.0, 32.0, 32.0, 8.0, 8.0, 8.0, 1.0, 1.0)
_CHILD_PARTS, _ARRIVAL_PARTS = 2, 12  # of the mixtures


class Fate(NamedTuple):
    end: Int[Array, "*n"]
    changes: Int[Array, "*n quantities"]  # columns of the stage's `amounts`
    child: Int[Array, "*n"]  # 0 for none, or 1 more than its place among the offspring


class Scene(NamedTuple):
    lull: Int[Array, ""]
    numbers: Float[Array, " kinds+1"]  # the living of each kind, and of the players


def scene_of(kinds: tuple[str, ...], world: World, crowd: Crowd, lull: Any, survivors: Any) -> Scene:
    """Of device or host arrays. `survivors` is the share of the players who outlive the tick."""
    numpy = lull.__array_namespace__()
    rows = [world.kinds.names.index(name) if name in world.kinds.names else -1 for name in kinds]
    counts = [numpy.sum(crowd.alive & (crowd.kind == row), axis=-1) for row in rows]
    numbers = numpy.stack([*map(numpy.log1p, counts), survivors], axis=-1)
    return Scene(numpy.minimum(lull, LONGEST_LULL), numbers.astype(numpy.float32))


def vitals(values: Any, held: Any) -> Any:
    """Health and attributes, and the buttons that cause events, along the last axis of device or host arrays."""
    numpy = values.__array_namespace__()
    return numpy.concat([numpy.tanh(values / 100), numpy.asinh(values) / 4, held > 0.5], axis=-1).astype(numpy.float32)


class Placer(nn.Module):
    """Draws where a newborn is, and how it moves and faces."""

    offspring: int
    parts: int

    @nn.compact
    def __call__(self, hidden: Float[Array, " width"], born: Int[Array, ""], drawer: Drawer) -> Float[Array, " 8"]:
        size = 2 * len(BIRTH_UNITS) + 1
        # Each kind has a mixture of its own, which the situation only shifts.
        usual = self.param("usual", nn.initializers.normal(0.3), (self.offspring + 1, self.parts, size))[born]
        shift = nn.Dense(self.parts * size, kernel_init=nn.initializers.zeros, name="shift")(hidden)
        return drawer.draw("birth", usual + shift.reshape(self.parts, size) / len(hidden), born > 0)


class FateNetwork(nn.Module):
    kinds: int
    offspring: int
    width: int
    depth: int
    quantities: int
    choices: int

    @nn.compact
    def __call__(
        self, percept: Percept, vitals: Float[Array, " n"], drawer: Drawer, child: Int[Array, ""] | None = None
    ) -> tuple[Fate, tuple[Int[Array, ""], Float[Array, " 8"]]]:
        """Also 1 if its child is aimed at the nearest player and not along its yaw, and the child in that frame."""
        extra = nn.Dense(self.width, name="vitals")(vitals)
        trunk = SlotAttention(self.kinds, self.width, self.depth, name="trunk")(percept, extra)
        end = drawer.choose("end", nn.Dense(len(_ENDS), name="end")(trunk))
        hidden = Given(len(_ENDS), name="given_end")(trunk, end)
        logits = nn.Dense(self.quantities * self.choices, name="changes")(hidden).reshape(self.quantities, -1)
        changes = jnp.stack([drawer.choose(f"change{number}", row) for number, row in enumerate(logits)])
        drawn = drawer.choose("child", nn.Dense(self.offspring + 1, name="child")(hidden))
        child = drawn if child is None else child
        aimed = drawer.choose("aimed", nn.Dense(2, name="aimed")(trunk), child > 0)
        return Fate(end, changes, child), (
            aimed,
            Placer(self.offspring, _CHILD_PARTS, name="birth")(trunk, child, drawer),
        )


class SceneNetwork(nn.Module):
    offspring: int
    width: int

    def setup(self) -> None:
        self.lull, self.numbers = Lookup(LONGEST_LULL + 1, self.width), nn.Dense(self.width)
        self.ends, self.arrival = nn.Dense(2), nn.Dense(self.offspring + 1)
        self.birth = Placer(self.offspring, _ARRIVAL_PARTS)

    def __call__(self, scene: Scene, drawer: Drawer) -> tuple[Int[Array, ""], Int[Array, ""], Float[Array, " width"]]:
        """1 if the episode ends, what comes from nowhere (numbered as a child is), and what `place` needs."""
        hidden = nn.relu(self.lull(scene.lull) + self.numbers(scene.numbers))
        ends = drawer.choose("ends", self.ends(jnp.append(hidden, 8 * scene.numbers[-1] - 4)))
        return ends, drawer.choose("arrival", self.arrival(hidden)), hidden

    def place(self, hidden: Float[Array, " width"], arrival: Int[Array, ""], drawer: Drawer) -> Float[Array, " 8"]:
        return self.birth(hidden, arrival, drawer)

    def whole(self, scene: Scene, drawer: Drawer) -> Float[Array, " 8"]:
        _, arrival, hidden = self(scene, drawer)
        return self.place(hidden, arrival, drawer)
