"""The layers that the motion network and the event networks share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.learned.entities.features import MAX_POSE_TICKS, POSES, EntityObservation
from jaxworld.ops.indexing import take

_NUM_HEADS = 2
_MASKED_SCORE = -1e4


class Embedding(nn.Module):
    """An embedding table. It starts near zero, so that an index that training never saw has no effect.

    It is not `nn.Embed` because checkpoints call the parameter `table`.
    """

    num_embeddings: int
    width: int

    @nn.compact
    def __call__(self, index: Int[Array, "*n"]) -> Float[Array, "*n width"]:
        table = self.param("table", nn.initializers.normal(0.02), (self.num_embeddings, self.width))
        return take(table, index)


class EntityEncoder(nn.Module):
    """Encodes one entity's observation as a vector, with attention over its neighbours."""

    num_kinds: int
    width: int
    depth: int

    @nn.compact
    def __call__(self, observation: EntityObservation, conditioning: Float[Array, " width"]) -> Float[Array, " width"]:
        head_width = self.width // 2
        num_kind_ids = self.num_kinds + 1  # the last id is for unknown kinds
        num_pose_clocks = len(POSES) * (MAX_POSE_TICKS + 1)

        x = nn.Dense(self.width, name="own")(observation.features)
        x = x + Embedding(num_kind_ids, self.width, name="kind")(observation.kind)
        x = nn.relu(x + conditioning + Embedding(num_pose_clocks, self.width, name="clock")(observation.pose_clock))

        neighbours = nn.Dense(head_width, name="relations")(observation.neighbour_features)
        kinds = Embedding(num_kind_ids, head_width, name="other_kind")(jnp.maximum(observation.neighbour_kinds, 0))
        neighbours = nn.relu(neighbours + kinds)
        queries = nn.Dense(_NUM_HEADS * head_width, name="queries")(x).reshape(_NUM_HEADS, 1, head_width)
        attended = _attend(queries, neighbours, observation.neighbour_kinds)

        layer_input = jnp.concatenate([x, attended.ravel()])
        for layer in range(self.depth):
            x = x + nn.relu(nn.Dense(self.width, name=f"hidden{layer}")(layer_input))
            layer_input = x
        return layer_input


class ConditionOnChoice(nn.Module):
    """Adds the embedding of a sampled choice to the hidden vector, so that later outputs depend on that choice."""

    num_choices: int

    @nn.compact
    def __call__(self, hidden: Float[Array, " width"], choice: Int[Array, ""]) -> Float[Array, " width"]:
        return nn.relu(hidden + Embedding(self.num_choices, len(hidden), name="choice")(choice))


def _attend(
    queries: Float[Array, "heads 1 width"],
    neighbours: Float[Array, "neighbours width"],
    kinds: Int[Array, " neighbours"],
) -> Float[Array, "heads width"]:
    """Attends to the neighbours, which are both keys and values. An extra score of 0 lets a head attend to none.

    With one query and a few keys, `jax.nn.dot_product_attention` would run two tiny matrix products for each entity and
    head. These elementwise sums fuse instead, which is faster on a CPU.
    """
    scores = jnp.sum(queries * neighbours[None], axis=2) * neighbours.shape[1] ** -0.5
    scores = jnp.where(kinds[None] >= 0, scores, _MASKED_SCORE)
    weights = jax.nn.softmax(jnp.pad(scores, ((0, 0), (0, 1))), axis=1)[:, :-1]
    return jnp.sum(weights[:, :, None] * neighbours[None], axis=1)
