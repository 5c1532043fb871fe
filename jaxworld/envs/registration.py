"""Registers Gymnasium ids for the built-in worlds, without importing Gymnasium or making a world."""

from types import ModuleType

import wrapt

from jaxworld.worlds.catalogue import GAMES, list_worlds


def gymnasium_ids() -> dict[str, str | None]:
    """Returns the source of each id. That of the generic `jaxworld/World-v0` is None, since the user gives it."""
    titles = {source: source.removeprefix("examples/").title() for source in list_worlds()}
    for game, maps in GAMES.items():
        titles |= {f"{game}/{name}": game.title() + name for name in maps}
    ids: dict[str, str | None] = {"jaxworld/World-v0": None}
    for source, title in titles.items():
        name = title.replace("/", "").replace("_", "")
        ids[f"jaxworld/{name}-v0"] = source
    return ids


def register_with_gymnasium() -> None:
    """Registers the ids now if Gymnasium has been imported, and otherwise as soon as it is."""
    wrapt.register_post_import_hook(_register_ids, "gymnasium")


def _register_ids(gymnasium: ModuleType) -> None:
    for env_id, source in gymnasium_ids().items():
        if env_id not in gymnasium.registry:
            gymnasium.register(
                env_id,
                entry_point="jaxworld.envs.gymnasium_env:GymnasiumEnv",
                vector_entry_point="jaxworld.envs.gymnasium_env:GymnasiumVectorEnv",
                kwargs={} if source is None else {"source": source, "players": 1},  # bots take the other seats
            )
