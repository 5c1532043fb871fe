"""The built-in stages keep to their declarations. These tests only trace; they compile no step."""

import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxworld.core.conformance import check_reads
from jaxworld.stages.monsters import charging
from jaxworld.stages.order import STAGES
from jaxworld.stages.rules.properties import PROPERTY_FIELDS

SPECIALS = """
[terrain]
grid = "@.@DKTtS~?............"
cell = 128
legend.D = { special = "door" }
legend.K = { special = "locked" }
legend.T = { special = "teleport", target = "pad" }
legend.t = { tag = "pad" }
legend.S = { special = "shot" }
legend."~" = { damage = 5 }
legend."?" = { special = "secret" }

[episode]
players = 2
respawn = 35
hit_reward = 1
skill = 5

[specials]
locked = { inherits = "door", lock = ["has_red_card"] }
shot = { inherits = "door", on = "shoot" }

[kinds.player]
inherits = "doom_player"
weapons = ["fist", "bfg"]
"""
KINDS = ("pain_elemental", "archvile", "revenant", "green_armour", "berserk", "invulnerability", "blur_sphere")
PROPERTIES = '[[spawns]]\nkind = "player"\n' + "".join(f"set.{name} = 1\n" for name in PROPERTY_FIELDS)
WORLDS = {
    "everything": SPECIALS
    + PROPERTIES
    + "".join(f'[[spawns]]\nkind = "{kind}"\n' for kind in (*KINDS, "radiation_suit")),
    # Nothing here spawns during an episode, so no stage may write all of `entities`.
    "no projectiles": """
        terrain = { grid = "@...", voxels = true, edit_chunks = 1 }
        kinds.player = { inherits = "doom_player" }
        spawns = [{ kind = "lost_soul" }, { kind = "blur_sphere" }, { kind = "berserk", set = { height = 8 } }]
    """,
    "changing sectors": """
        terrain = { grid = "@t", legend.t.tag = "tile" }
        rules = [{ then = ["move_floor(tile, by=8, crush=1)", "set_floor_damage(tile, 1)"] }]
    """,
    "scripts": 'extends = "doom/deathmatch"\nview.flashes = true\nepisode.slots = 1',
}


@pytest.fixture(scope="module")
def worlds(world_from):
    pytest.importorskip("vizdoom")
    return {name: world_from(text, softness=4.0) for name, text in WORLDS.items()}


def test_worlds_run_their_stages_in_the_listed_order(worlds):
    for world in worlds.values():
        assert list(world.stages) == [name for name in STAGES if name in world.stages]
    assert {name for world in worlds.values() for name in world.stages} == STAGES.keys()


@pytest.mark.parametrize("world_name", WORLDS)
def test_every_stage_uses_only_what_it_declares(worlds, world_name):
    world = worlds[world_name]
    without_spawns = world.replace(spawner=world.spawner.replace(opening=None))  # the same shapes, traced sooner
    state = jax.eval_shape(without_spawns.reset, jax.random.key(0))
    for name, stage in world.stages.items():
        if world_name == "scripts" and name in worlds["everything"].stages:
            continue
        assert hasattr(stage, "reads"), name
        check_reads(world, name, state)


def test_the_stage_that_contributing_md_shows_works(worlds):
    guide = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(encoding="utf-8")
    names = dict(vars(charging))
    exec(textwrap.dedent(re.findall(r"```py\n(.*?) *```", guide, re.S)[0]), names)
    context = SimpleNamespace(kind_table=SimpleNamespace(column=lambda key: np.float32([2])))
    stage = names["Regeneration"].build(context)
    world = worlds["changing sectors"]
    state = jax.eval_shape(world.reset, jax.random.key(0))
    health = np.float32([0, 50, 99, 150])
    entities = state.entities.replace(kind=np.zeros(4, np.int32), active=np.ones(4, bool), health=health)
    assert stage(world, state.replace(entities=entities), None, None).entities.health.tolist() == [0, 52, 100, 150]
