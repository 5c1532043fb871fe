"""Assigns a sector to each triangle, from the sectors that the sides of the lines around it name.

A region is a connected set of triangles that no line divides, and each side that faces it votes for a sector. Where the
votes disagree, a graph cut labels the region so as to minimise the length of the sides overruled plus the length of the
borders added. A lone wrong side is then outvoted, while a leak is closed at its narrowest place.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from jaxworld.terrain.sectors.layout import NO_SECTOR

_BORDER_COST = 1.05  # per unit length, against 1 for overruling a side, so a tie adds no border
_MAX_CANDIDATES = 32  # sectors that one region may be split into; each costs a minimum cut
_MAX_FLOW = 2**29  # SciPy's flows are 32-bit


def label_triangles(
    twin: Int[np.ndarray, " half_edges"],
    length: Float[np.ndarray, " half_edges"],
    near: Int[np.ndarray, " half_edges"],
    far: Int[np.ndarray, " half_edges"],
    outside: Bool[np.ndarray, " triangles"],
) -> Int[np.ndarray, " triangles"]:
    """Returns each triangle's sector, or `NO_SECTOR` for the void. Half-edge h belongs to triangle h // 3.

    Args:
        twin: The opposite half-edge, or -1 on the mesh's boundary.
        length: The half-edge's length.
        near: The sector that the half-edge's line names on its triangle's side, or `NO_SECTOR`.
        far: The sector that it names on the other side, or `NO_SECTOR`.
        outside: The triangles that are known to be void.
    """
    has_side = (near != NO_SECTOR) | (far != NO_SECTOR)
    open_edges = np.flatnonzero(~has_side & (twin > np.arange(len(twin))))  # one half-edge of each pair
    adjacency = _make_graph(open_edges // 3, twin[open_edges] // 3, np.ones(len(open_edges)), len(outside))
    region_count, region = connected_components(adjacency, directed=False)

    # A line with the same sector on both sides may stand inside another sector, so it votes only where no other does.
    is_reliable = (near != far) | (twin < 0)
    has_reliable_vote = np.bincount(region[np.flatnonzero(is_reliable) // 3], minlength=region_count) > 0
    voters = np.flatnonzero(is_reliable | (has_side & ~has_reliable_vote[region].repeat(3)))
    ranked, starts = _rank_votes(region[voters // 3], near[voters], length[voters], region_count)
    sector = ranked[starts[:-1]][region]

    for contested in np.flatnonzero(np.diff(starts) > 1):
        in_region = region == contested
        node = np.cumsum(in_region) - 1  # each triangle's index within the region
        candidates = ranked[starts[contested] : starts[contested + 1]][:_MAX_CANDIDATES]
        if outside[in_region].any():
            candidates = np.append(NO_SECTOR, candidates[candidates != NO_SECTOR])

        # The cost of giving a triangle a sector is the length of its sides that name another.
        region_voters = voters[in_region[voters // 3]]
        overruled = length[region_voters, None] * (near[region_voters, None] != candidates)
        cost = np.zeros((in_region.sum(), len(candidates)))
        np.add.at(cost, node[region_voters // 3], overruled)
        # A triangle that is known to be void pays more for a sector than its three edges could ever save.
        cost[outside[in_region], 1:] += 3 * length.reshape(-1, 3)[outside & in_region].sum(axis=1, keepdims=True)

        region_edges = open_edges[in_region[open_edges // 3]]
        pairs = node[np.stack([region_edges, twin[region_edges]]) // 3]
        sector[in_region] = candidates[_alpha_expansion(cost, pairs, _BORDER_COST * length[region_edges])]
    return sector


def _rank_votes(
    region: Int[np.ndarray, " votes"],
    sector: Int[np.ndarray, " votes"],
    weight: Float[np.ndarray, " votes"],
    region_count: int,
) -> tuple[Int[np.ndarray, " candidates"], Int[np.ndarray, " regions+1"]]:
    """Returns the sectors that got votes, sorted by region and then by most weight, and where each region's begin."""
    base = sector.max() + 2  # a key is region * base + sector + 1, since NO_SECTOR is -1
    keys, key_index = np.unique(region * base + sector + 1, return_inverse=True)
    totals = np.bincount(key_index, weight)
    keys = keys[np.lexsort((-totals, keys // base))]
    return keys % base - 1, np.searchsorted(keys // base, np.arange(region_count + 1))


def _alpha_expansion(
    cost: Float[np.ndarray, "nodes labels"], pairs: Int[np.ndarray, "2 pairs"], weight: Float[np.ndarray, " pairs"]
) -> Int[np.ndarray, " nodes"]:
    """Labels nodes so as to lower their costs plus the weights of the pairs whose labels differ.

    It starts from label 0, and lets each label in turn take the set of nodes that lowers that sum most.
    """
    node_count, label_count = cost.shape
    label = np.zeros(node_count, dtype=np.int64)
    # With more than two labels an early one may take too much, which a second round corrects.
    schedule = [1] if label_count == 2 else [*range(1, label_count), *range(label_count)]
    for alpha in schedule:
        # What each pair costs, by which of its two nodes keep their labels. If neither does, it costs nothing.
        first, second = label[pairs]
        both_keep = weight * (first != second)
        first_keeps = weight * (first != alpha)
        second_keeps = weight * (second != alpha)
        # That is the same as a cost for each node that switches, plus one for a pair of which only one does.
        cut_cost = (first_keeps + second_keeps - both_keep) / 2
        switch_cost = cost[:, alpha] - cost[np.arange(node_count), label]
        switch_cost += np.bincount(pairs[0], second_keeps - both_keep - cut_cost, node_count)
        switch_cost += np.bincount(pairs[1], first_keeps - both_keep - cut_cost, node_count)
        label[_minimum_cut(switch_cost, pairs, cut_cost)] = alpha
    return label


def _minimum_cut(
    cost: Float[np.ndarray, " nodes"], pairs: Int[np.ndarray, "2 pairs"], weight: Float[np.ndarray, " pairs"]
) -> Int[np.ndarray, " chosen"]:
    """Returns the smallest set of nodes that minimises their costs plus the weights of the pairs that it separates."""
    nodes = np.arange(len(cost))
    source = len(cost)
    sink = len(cost) + 1
    max_gain = -cost[cost < 0].sum()
    if max_gain <= 0:
        return nodes[:0]
    tails = np.concatenate([pairs[0], pairs[1], np.where(cost < 0, source, nodes)])
    heads = np.concatenate([pairs[1], pairs[0], np.where(cost < 0, nodes, sink)])
    # No flow exceeds `max_gain`, so capacities can be capped above it and scaled to integers.
    capacity = np.minimum(np.concatenate([weight, weight, np.abs(cost)]) / max_gain, 1.5) * _MAX_FLOW
    graph = _make_graph(tails, heads, capacity.astype(np.int32), sink + 1)
    residual = (graph - maximum_flow(graph, source, sink).flow) > 0
    return breadth_first_order(residual, source, return_predecessors=False)[1:]


def _make_graph(tails: np.ndarray, heads: np.ndarray, weights: np.ndarray, node_count: int) -> csr_array:
    return csr_array((weights, (tails.astype(np.int32), heads.astype(np.int32))), shape=(node_count, node_count))
