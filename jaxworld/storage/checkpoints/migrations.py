"""What has changed in the classes that checkpoints hold, as changes to a manifest's tree."""

from collections.abc import Iterator

from jaxworld.storage.checkpoints.leaves import Node
from jaxworld.storage.versions import Header


def nodes_of(tree: Node, *types: str) -> Iterator[Node]:
    """Every object of those classes in a manifest's tree."""
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), list):
            waiting += node
        elif isinstance(node, dict):
            waiting += node.values()
            if node.get("type") in types and "fields" in node:
                yield node


def drop_idle_slots(manifest: Header) -> Header:
    """Version 2."""
    for node in nodes_of(manifest["tree"], "Damage", "Pickups", "Weapons"):
        for group in ("static", "fields"):
            node[group].pop("idle_slots", None)
    return manifest
