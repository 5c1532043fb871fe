"""Decides which sector each triangle belongs to, from what the sides around it claim.

A region is a set of triangles that no line divides. Where its sides disagree, it is labelled so that the length
of the sides overruled, plus the length of the borders drawn in, is least. A lone wrong side is then outvoted,
while a leak is cut at its narrowest place.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from jaxworld.terrain.sectors.layout import NO_SECTOR

_BORDER_COST = 1.05  # per unit length, against 1 for overruling a side: a tie draws no border
_MOST_RIVALS = 32  # sectors that one region may be split into; each costs a minimum cut
_LARGEST_FLOW = 2**29  # SciPy's flows are 32-bit


def label_triangles(
    twin: Int[np.ndarray, " half_edges"],
    length: Float[np.ndarray, " half_edges"],
    near: Int[np.ndarray, " half_edges"],
    far: Int[np.ndarray, " half_edges"],
    outside: Bool[np.ndarray, " triangles"],
) -> Int[np.ndarray, " triangles"]:
    """Each triangle's sector. `near` and `far` are the sectors that a half-edge's line names, if it has a line."""
    count = len(outside)
    sided = (near != NO_SECTOR) | (far != NO_SECTOR)
    joins = np.flatnonzero(~sided & (twin > np.arange(len(twin))))
    regions, region = connected_components(_graph(joins // 3, twin[joins] // 3, np.ones(len(joins)), count), False)

    # A line with one sector on both sides may stand inside another sector, so it is heard only when no other is.
    firm = (near != far) | (twin < 0)
    heard = np.bincount(region[np.flatnonzero(firm) // 3], minlength=regions) > 0
    voters = np.flatnonzero(firm | (sided & ~heard[region].repeat(3)))
    choices = near.max() + 2
    ballots, ballot = np.unique(region[voters // 3] * choices + near[voters] + 1, return_inverse=True)
    ballots = ballots[np.lexsort((-np.bincount(ballot, length[voters]), ballots // choices))]
    first = np.searchsorted(ballots // choices, np.arange(regions + 1))
    ranked = ballots % choices - 1  # by region, most votes first
    sector = ranked[first[:-1]][region]

    for contested in np.flatnonzero(np.diff(first) > 1):
        inside = region == contested
        local = np.cumsum(inside) - 1
        own_voters, own_joins = voters[inside[voters // 3]], joins[inside[joins // 3]]
        rivals = ranked[first[contested] : first[contested + 1]][:_MOST_RIVALS]
        if outside[inside].any():
            rivals = np.append(NO_SECTOR, rivals[rivals != NO_SECTOR])
        cost = np.zeros((inside.sum(), len(rivals)))
        np.add.at(cost, local[own_voters // 3], length[own_voters, None] * (near[own_voters, None] != rivals))
        # More than a triangle's own three edges could ever be worth.
        cost[outside[inside], 1:] += 3 * length.reshape(-1, 3)[outside & inside].sum(axis=1, keepdims=True)
        pairs = local[np.stack([own_joins, twin[own_joins]]) // 3]
        sector[inside] = rivals[_split(cost, pairs, _BORDER_COST * length[own_joins])]
    return sector


def _split(
    cost: Float[np.ndarray, "nodes labels"], pairs: Int[np.ndarray, "2 pairs"], weight: Float[np.ndarray, " pairs"]
) -> Int[np.ndarray, " nodes"]:
    """Starts from label 0 and lets each label in turn take the nodes that lower the total cost most."""
    nodes, labels = cost.shape
    label = np.zeros(nodes, dtype=np.int64)
    # With more than two labels an early one may overreach, which a second round corrects.
    for rival in [1] if labels == 2 else [*range(1, labels), *range(labels)]:
        one, other = label[pairs]
        both_stay, one_stays, other_stays = weight * (one != other), weight * (one != rival), weight * (other != rival)
        change = cost[:, rival] - cost[np.arange(nodes), label]
        shared = (one_stays + other_stays - both_stay) / 2
        change += np.bincount(pairs[0], other_stays - both_stay - shared, nodes)
        change += np.bincount(pairs[1], one_stays - both_stay - shared, nodes)
        label[_cheapest_subset(change, pairs, shared)] = rival
    return label


def _cheapest_subset(
    price: Float[np.ndarray, " nodes"], pairs: Int[np.ndarray, "2 pairs"], weight: Float[np.ndarray, " pairs"]
) -> Int[np.ndarray, " chosen"]:
    """The smallest set that minimises its nodes' prices plus the weights of the pairs that it separates."""
    nodes = np.arange(len(price))
    source, sink = len(price), len(price) + 1
    gain = -price[price < 0].sum()
    if gain <= 0:
        return nodes[:0]
    tails = np.concatenate([pairs[0], pairs[1], np.where(price < 0, source, nodes)])
    heads = np.concatenate([pairs[1], pairs[0], np.where(price < 0, nodes, sink)])
    capacity = np.minimum(np.concatenate([weight, weight, np.abs(price)]) / gain, 1.5) * _LARGEST_FLOW
    graph = _graph(tails, heads, capacity.astype(np.int32), sink + 1)
    spare = (graph - maximum_flow(graph, source, sink).flow) > 0
    return breadth_first_order(spare, source, return_predecessors=False)[1:]


def _graph(tails: np.ndarray, heads: np.ndarray, weights: np.ndarray, nodes: int) -> csr_array:
    return csr_array((weights, (tails.astype(np.int32), heads.astype(np.int32))), shape=(nodes, nodes))
