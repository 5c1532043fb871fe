"""ZDoom's stock classes and a WAD's DECORATE become kinds that act as ViZDoom's actors do."""

import re
import zipfile

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.config.files import vizdoom_folders
from jaxworld.vizdoom.process import import_vizdoom, run_game
from jaxworld.worlds.build.kind_table import select_kinds
from jaxworld.worlds.build.levels import read_levels
from jaxworld.worlds.library import resolve_actors, resolve_kinds, resolve_weapons
from jaxworld.worlds.sources import open_source
from tests import wadkit
from tests.wadkit import Room, Thing, box

ZOMBIEMAN = 3004
CHAINSAW_MARINE = 9103


def write_room(path, decorate, types=(), damage=0):
    """Writes a corridor with the given things in a row ahead of the player, who starts on a damaging floor."""
    rooms = [Room(box(0, 0, 100, 256), fields={"damageamount": damage}), Room(box(100, 0, 3000, 256))]
    things = [Thing(64, 128), *(Thing(200 + 64 * index, 128, number) for index, number in enumerate(types))]
    return wadkit.write_map(path, rooms, things, lumps=[("DECORATE", decorate.encode())])


def read_room(tmp_path, decorate, types, **overrides):
    """Returns the kinds of a room's things, and all the kinds."""
    source = open_source(str(write_room(tmp_path / "a.wad", decorate, types)), overrides)
    kinds = resolve_kinds(source)
    return [thing.kind for thing in read_levels(source, kinds)[0][0].things], kinds


def read_engine_text(folder):
    with zipfile.ZipFile(vizdoom_folders()[0] / "vizdoom.pk3") as archive:
        return "\n".join(archive.read(name).decode("latin-1") for name in archive.namelist() if name.startswith(folder))


def test_stock_classes_have_vizdooms_editor_numbers():
    source = open_source("freedoom2")
    kinds = resolve_kinds(source)
    (classes,) = resolve_actors(source).classes
    numbered = re.findall(r"(\d+) = (\w+)", read_engine_text("mapinfo/doomitems"))
    supported = [(int(number), classes[name.lower()]) for number, name in numbered]
    supported = [(number, actor) for number, actor in supported if not actor.unsupported]
    assert len(supported) > 125
    assert [actor.number or kinds[actor.spawns].number for _, actor in supported] == [number for number, _ in supported]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ZombieMan", "zombieman"),
        ("DoomImp", "imp"),
        ("Demon", "demon"),
        ("Arachnotron", "arachnotron"),
        ("Shotgun", "shotgun"),
    ],
)
def test_vizdooms_own_definition_of_a_class_gives_the_librarys_kind(tmp_path, name, kind):
    definition = re.search(rf"(?ms)^ACTOR {name}\b(.*?^}})", read_engine_text("actors/doom/"))[1]
    source = open_source(str(write_room(tmp_path / "a.wad", f"ACTOR Copy{definition}")))
    table = select_kinds(source, resolve_kinds(source), resolve_weapons(source), ["copy", kind])

    def describe(name):
        spec = table.kinds[name]
        keys = spec.model_dump(include={"health", "radius", "height", "mass", "speed", "drops", "melee", "fast_clips"})
        attack = spec.ranged and spec.ranged.model_dump(exclude={"in_flight"})
        clips = np.array(table.clips, object).reshape(len(table.kinds), -1, 2)[table.index(name)]
        cues = [[row.cue for row in rows] for rows, _ in clips[:5]]
        return keys, attack, round(spec.pain_chance, 2), list(spec.gives.values()), cues

    assert describe("copy") == describe(kind)
    if kind in table.weapons:
        copy, stock = (list(table.weapons).index(name) for name in ("copy", kind))
        assert table.weapon_clips[3 * copy : 3 * copy + 3] == table.weapon_clips[3 * stock : 3 * stock + 3]
        assert table.weapons["copy"].attack == table.weapons[kind].attack


ITEMS = """
const int Rounds = 30;
actor Tonic : Health 20000 { Inventory.Amount -70 Inventory.MaxAmount 100 +INVENTORY.ALWAYSPICKUP }
actor Vest : GreenArmor replaces Stimpack { Armor.SaveAmount 37 }
actor Belt : Clip { Inventory.Amount 33 }
actor Crate : RandomSpawner 20001 { DropItem "Belt" }
actor Gift : CustomInventory 20002 { States {
    Spawn:
        MEDI A -1
        Stop
    Pickup:
        TNT1 A 0 A_GiveInventory("HealthBonus", 3)
        TNT1 A 0 A_GiveInventory("Clip", Rounds / 4)
        Stop
} }
actor Gun : Pistol 20003 { Weapon.AmmoUse 3 States {
    Fire:
        PISG A 2
        PISG B 5 A_FireBullets(0, 0, 1, 5)
        PISG C 3
        PISG C 0 A_ReFire
        Goto Ready
} }
"""


def test_items_and_a_weapon_act_as_in_vizdoom_tick_by_tick(tmp_path):
    path = write_room(tmp_path / "a.wad", ITEMS, [20000, 2011, 20001, 20002, 20003], damage=45)
    fires = np.arange(150) >= 110
    vzd = import_vizdoom()
    game = vzd.DoomGame()
    game.set_doom_scenario_path(str(path))
    game.set_episode_start_time(15)
    game.set_available_buttons([vzd.Button.MOVE_FORWARD, vzd.Button.ATTACK])
    game.set_available_game_variables([vzd.GameVariable.HEALTH, vzd.GameVariable.ARMOR, vzd.GameVariable.AMMO2])
    expected = []
    with run_game(game, str(path)):
        game.new_episode()
        for fire in fires.tolist():
            game.make_action([1, fire])
            expected.append(game.get_state().game_variables.tolist())

    world = jw.make(path)
    state = world.reset(jax.random.key(0))
    actual = []
    for fire in fires.tolist():
        state = world.step(state, jw.Action(forward=1.0, attack=float(fire)))
        entities = state.entities
        actual.append([entities.health[0], entities.attributes["armour"][0], entities.attributes["bullets"][0]])
    assert expected[-1] == [73, 37, 98]
    np.testing.assert_array_equal(actual, expected)


def test_replaces_applies_to_map_things_drops_and_projectiles(tmp_path):
    decorate = """
        actor Belt : Clip replaces Clip { Inventory.Amount 30 }
        actor Dart : DoomImpBall replaces DoomImpBall { Damage (random(1, 4) * 5) }
        actor Guard : ScriptedMarine replaces Demon { +COUNTKILL States { Missile: Goto Super::Missile.Rocket } }
    """
    placed, kinds = read_room(tmp_path, decorate, [2007, 3002, ZOMBIEMAN, CHAINSAW_MARINE])
    assert placed == ["belt", "guard", "zombieman", "chainsaw_marine"]
    assert kinds[kinds["zombieman"].drops].gives == {"bullets": (15, 200)}
    impact = kinds[kinds["imp"].ranged.projectile].impact
    assert (impact.damage, impact.dice) == (5, 4)
    assert (kinds["guard"].ranged, kinds["guard"].counts_as_kill) == (kinds["rocket_marine"].ranged, True)


def test_a_world_file_overrides_a_class_and_ignore_scripts_leaves_classes_out(tmp_path):
    decorate = "actor BigImp : DoomImp replaces ZombieMan { Health 90 Radius 30 }"
    _, kinds = read_room(tmp_path, decorate, [], kinds={"big_imp": {"health": 5}})
    assert (kinds["big_imp"].health, kinds["big_imp"].radius) == (5, 30)
    placed, _ = read_room(tmp_path, decorate + " {{", [ZOMBIEMAN, CHAINSAW_MARINE, 9105], ignore_scripts=True)
    assert placed == ["zombieman"]


@pytest.mark.parametrize(
    ("decorate", "message"),
    [
        ("actor A : ZombieMan 3004 {\n+FRIENDLY }", "class A (+FRIENDLY at DECORATE, line 2)"),
        ("actor A : ZombieMan 3004 { Gravity 0.5 }", "Gravity with a value other than 1 at"),
        ("actor A : ZombieMan 3004 { Radius 9000 }", "9000 as its `radius`"),
        ("actor A : ZombieMan 3004 { Health (1 / 0) }", "Health with the value `(1/0)`"),
        ("actor A : Minotaur 3004 {}", "the unknown parent Minotaur"),
        ("actor A : ZombieMan 3004 { States { See: POSS A 1 A_Wander\nLoop } }", "A_Wander at"),
        ("actor A : ZombieMan 3004 { States { See: POSS A 0 A_Chase\nLoop } }", "a loop of See states that takes no"),
        ("actor A : Clip replaces Clip { Mass 1 +BOUNCEONWALLS }", "class ZombieMan (A, with +BOUNCEONWALLS"),
        ('actor A : RandomSpawner 3004 { DropItem "Clip" DropItem "Shell" }', "a RandomSpawner"),
        ("actor A replaces B {} actor B replaces A {} actor C : ZombieMan 3004 { DropItem A }", "in a circle"),
        ("actor A : Rocket replaces BulletPuff {}", "class BulletPuff (a replacement that is more than a picture)"),
    ],
)
def test_a_class_that_the_map_uses_is_refused_for_what_we_lack(tmp_path, decorate, message):
    with pytest.raises(jw.JaxworldError, match=f"MAP01 has the actor .*{re.escape(message)}"):
        read_room(tmp_path, decorate, [ZOMBIEMAN])


def test_a_class_that_nothing_uses_may_have_anything(tmp_path):
    decorate = "actor A : Minotaur 20000 { +FRIENDLY } actor B replaces Demon { Gravity 0.5 }"
    assert read_room(tmp_path, decorate, [ZOMBIEMAN])[0] == ["zombieman"]
