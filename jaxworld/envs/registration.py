"""Gymnasium's ids for our worlds. Nothing is made, or even imported, until an id is used."""

from jaxworld.worlds.catalogue import GAMES, list_worlds


def gymnasium_ids() -> dict[str, str | None]:
    """The source of each id. That of the generic one is left to the user."""
    names = {source: source.removeprefix("examples/").title() for source in list_worlds()}
    names |= {f"{game}/{map}": game.title() + map for game, maps in GAMES.items() for map in maps}
    ids = {f"jaxworld/{name.replace('/', '').replace('_', '')}-v0": source for source, name in names.items()}
    return {"jaxworld/World-v0": None, **ids}


def register_ids() -> None:
    """Does nothing without Gymnasium, which is optional. Bots take a world's other seats."""
    try:
        import gymnasium
    except ImportError:
        return
    for id, source in gymnasium_ids().items():
        if id not in gymnasium.registry:
            gymnasium.register(
                id,
                entry_point="jaxworld.envs.gymnasium_env:SingleEnv",
                vector_entry_point="jaxworld.envs.gymnasium_env:BatchedEnv",
                kwargs={} if source is None else {"source": source, "players": 1},
            )
