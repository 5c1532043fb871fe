"""The two networks of the events stage.

`EntityEventNetwork` predicts what happens to one entity, including a *child* that it spawns, such as a projectile.
`SceneNetwork` predicts whether the episode ends, and an *arrival*: an entity that spawns without a parent.

Either kind of spawn is given as a *spawn id*: 0 for none, or 1 plus the kind's index in the stage's `offspring`.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.core.world import World
from jaxworld.learned.entities.features import EntityFeatures, EntityObservation
from jaxworld.learned.entities.interactions import count_by_kind
from jaxworld.learned.entities.layers import ConditionOnChoice, Embedding, EntityEncoder
from jaxworld.learned.entities.sampling import Sampler

_NUM_OUTCOMES = 3
SURVIVES, DIES, DESPAWNS = range(_NUM_OUTCOMES)

MAX_SPAWN_TIMER = 191  # the ticks since the last arrival are clipped to this

# A spawn vector holds a new entity's position, its velocity, and the cosine and sine of its yaw, divided by these
# scales. An arrival's x and y instead run from -1 to 1 across the level's bounds.
SPAWN_SCALES = (32.0, 32.0, 32.0, 8.0, 8.0, 8.0, 1.0, 1.0)

# The components in the Gaussian mixtures over spawn vectors
_CHILD_COMPONENTS = 2
_ARRIVAL_COMPONENTS = 12


class EntityEvents(NamedTuple):
    """What happens to an entity in one tick."""

    outcome: Int[Array, "*n"]  # SURVIVES, DIES or DESPAWNS
    delta_bins: Int[Array, "*n quantities"]  # for health, each attribute and reward: a column of the stage's `amounts`
    child: Int[Array, "*n"]  # a spawn id


class ChildPlacement(NamedTuple):
    """Where a child spawns, relative to its parent."""

    aimed: Int[Array, ""]  # 1 if the frame faces the nearest player, 0 if it follows the parent's yaw
    spawn_vector: Float[Array, " 8"]  # in that frame


class SceneObservation(NamedTuple):
    """The input of the scene network."""

    spawn_timer: Int[Array, ""]  # ticks since the last arrival
    counts: Float[Array, " kinds+1"]  # log(1 + the number alive) for each kind, then the fraction of players alive
    losses: Float[Any, " loss_history"] | None = None  # with interactions: as in `EventHistory`, from this tick on


def observe_scene(
    kinds: tuple[str, ...], world: World, entities: EntityFeatures, spawn_timer: Any, players_alive: Any
) -> SceneObservation:
    """Builds the scene network's input from JAX or NumPy arrays.

    Args:
        kinds: The kinds that the network knows.
        world: The world that `entities` belong to.
        entities: The entities at the start of the stage.
        spawn_timer: The ticks since the last arrival.
        players_alive: The fraction of the players who survive this tick.
    """
    xp = spawn_timer.__array_namespace__()
    log_counts = xp.log1p(count_by_kind(kinds, world, entities.kind, entities.alive))
    counts = xp.concat([log_counts, players_alive[..., None]], axis=-1)
    return SceneObservation(xp.minimum(spawn_timer, MAX_SPAWN_TIMER), counts.astype(xp.float32))


def status_features(quantities: Any, buttons: Any) -> Any:
    """Encodes health and attributes, and the buttons that cause events, along the last axis of JAX or NumPy arrays."""
    xp = quantities.__array_namespace__()
    features = [xp.tanh(quantities / 100), xp.asinh(quantities) / 4, buttons > 0.5]
    return xp.concat(features, axis=-1).astype(xp.float32)


class EntityStatus(NamedTuple):
    """What the events network knows of an entity, besides its observation."""

    features: Float[Any, "*n features"]  # `status_features`, followed by any `shot_features`
    consequences: Float[Any, "*n more"] | None = None  # a player's `consequence_features`; None counts as zeros


class SpawnHead(nn.Module):
    """Samples a new entity's spawn vector from a Gaussian mixture."""

    num_offspring: int
    num_components: int

    @nn.compact
    def __call__(
        self, hidden: Float[Array, " width"], spawn_id: Int[Array, ""], sampler: Sampler
    ) -> Float[Array, " 8"]:
        size = 2 * len(SPAWN_SCALES) + 1
        # Each kind has a mixture of its own, which the situation only shifts.
        mixtures = self.param("usual", nn.initializers.normal(0.3), (self.num_offspring + 1, self.num_components, size))
        shift = nn.Dense(self.num_components * size, kernel_init=nn.initializers.zeros, name="shift")(hidden)
        params = mixtures[spawn_id] + shift.reshape(self.num_components, size) / len(hidden)
        return sampler.gaussian_mixture("birth", params, spawn_id > 0)


class EntityEventNetwork(nn.Module):
    """Samples what happens to one entity: first its outcome, then the changes to its quantities, and its child."""

    num_kinds: int
    num_offspring: int
    width: int
    depth: int
    num_quantities: int
    num_bins: int

    @nn.compact
    def __call__(
        self,
        observation: EntityObservation,
        status: EntityStatus,
        sampler: Sampler,
        child: Int[Array, ""] | None = None,
    ) -> tuple[EntityEvents, ChildPlacement]:
        """Returns the events, and where the child spawns. A given `child` replaces the sampled spawn id."""
        status_embedding = nn.Dense(self.width, name="vitals")(status.features)
        if status.consequences is not None:
            status_embedding += nn.Dense(self.width, use_bias=False, name="consequences")(status.consequences)
        encoding = EntityEncoder(self.num_kinds, self.width, self.depth, name="trunk")(observation, status_embedding)

        outcome = sampler.categorical("end", nn.Dense(_NUM_OUTCOMES, name="end")(encoding))
        hidden = ConditionOnChoice(_NUM_OUTCOMES, name="given_end")(encoding, outcome)

        delta_logits = nn.Dense(self.num_quantities * self.num_bins, name="changes")(hidden)
        delta_logits = delta_logits.reshape(self.num_quantities, -1)
        delta_bins = [sampler.categorical(f"change{index}", logits) for index, logits in enumerate(delta_logits)]

        sampled_child = sampler.categorical("child", nn.Dense(self.num_offspring + 1, name="child")(hidden))
        if child is None:
            child = sampled_child
        aimed = sampler.categorical("aimed", nn.Dense(2, name="aimed")(encoding), child > 0)
        spawn_vector = SpawnHead(self.num_offspring, _CHILD_COMPONENTS, name="birth")(encoding, child, sampler)
        return EntityEvents(outcome, jnp.stack(delta_bins), child), ChildPlacement(aimed, spawn_vector)


class SceneNetwork(nn.Module):
    """Samples the events that belong to no entity: the end of the episode, and an arrival."""

    num_offspring: int
    width: int

    def setup(self) -> None:
        """Creates the layers. Their attribute names are the parameter names in checkpoints."""
        self.lull = Embedding(MAX_SPAWN_TIMER + 1, self.width)  # embeds the spawn timer
        self.numbers = nn.Dense(self.width)  # embeds the counts
        self.losses = nn.Dense(self.width, kernel_init=nn.initializers.zeros)  # only with interactions
        self.ends = nn.Dense(2)
        self.arrival = nn.Dense(self.num_offspring + 1)
        self.birth = SpawnHead(self.num_offspring, _ARRIVAL_COMPONENTS)

    def __call__(
        self, scene: SceneObservation, sampler: Sampler
    ) -> tuple[Int[Array, ""], Int[Array, ""], Float[Array, " width"]]:
        """Returns 1 if the episode terminates, the arrival's spawn id, and the hidden vector for `place_arrival`."""
        hidden = self.lull(scene.spawn_timer) + self.numbers(scene.counts)
        if scene.losses is not None:
            hidden += self.losses(scene.losses)
        hidden = nn.relu(hidden)
        players_alive = 8 * scene.counts[-1] - 4
        terminates = sampler.categorical("ends", self.ends(jnp.append(hidden, players_alive)))
        arrival = sampler.categorical("arrival", self.arrival(hidden))
        return terminates, arrival, hidden

    def place_arrival(
        self, hidden: Float[Array, " width"], arrival: Int[Array, ""], sampler: Sampler
    ) -> Float[Array, " 8"]:
        """Samples the arrival's spawn vector. The stage calls this only in ticks in which something spawns."""
        return self.birth(hidden, arrival, sampler)

    def sample_all(self, scene: SceneObservation, sampler: Sampler) -> Float[Array, " 8"]:
        """Runs every layer, as initialisation and training must."""
        _, arrival, hidden = self(scene, sampler)
        return self.place_arrival(hidden, arrival, sampler)
