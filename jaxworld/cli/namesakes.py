"""Tells a built-in world from the pretrained one that has its name."""

from jaxworld.core.stage import RULE_BASED
from jaxworld.storage.pretrained import pretrained_names
from jaxworld.worlds.catalogue import list_worlds


def namesake_note(world_name: str, dynamics: str) -> str | None:
    """Says which of the two a command has used, or returns None if the name has only one meaning."""
    name = world_name.strip().casefold()
    if name not in pretrained_names() or name not in list_worlds():
        return None
    if dynamics == RULE_BASED:
        return f"This is the {RULE_BASED} {world_name}. Add --learned for the pretrained world of that name."
    return f"This is the {dynamics} {world_name}. Leave out --learned for the {RULE_BASED} world of that name."
