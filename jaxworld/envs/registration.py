"""Registers Gymnasium ids for the built-in worlds, without importing Gymnasium or making a world."""

from types import ModuleType
from typing import Any

import wrapt

from jaxworld.worlds.catalogue import GAMES, list_worlds


def gymnasium_ids() -> dict[str, dict[str, Any]]:
    """Returns the options of each id. The generic `jaxworld/World-v0` has none, since the user gives its source."""
    titles = {source: source.removeprefix("examples/").title() for source in list_worlds()}
    for game, maps in GAMES.items():
        titles |= {f"{game}/{name}": game.title() + name for name in maps}
    ids: dict[str, dict[str, Any]] = {"jaxworld/World-v0": {}}
    for source, title in titles.items():
        name = title.replace("/", "").replace("_", "")
        options = {"source": source, "players": 1}  # bots take the other seats
        ids[f"jaxworld/{name}-v0"] = options
        if source.startswith("doom/"):  # as ViZDoom registers its tasks
            ids[f"jaxworld/{name}-MultiBinary-v0"] = options | {"max_buttons_pressed": 0}
    return ids


def register_with_gymnasium() -> None:
    """Registers the ids now if Gymnasium has been imported, and otherwise as soon as it is."""
    wrapt.register_post_import_hook(_register_ids, "gymnasium")


def _register_ids(gymnasium: ModuleType) -> None:
    for env_id, options in gymnasium_ids().items():
        if env_id not in gymnasium.registry:
            gymnasium.register(
                env_id,
                entry_point="jaxworld.envs.gymnasium_env:GymnasiumEnv",
                vector_entry_point="jaxworld.envs.gymnasium_env:GymnasiumVectorEnv",
                kwargs=options,
            )
