"""What happens to a map's ACS before anything is compiled for a device: errors, refusals and the count of slots."""

import random
from pathlib import Path

import pytest

import jaxworld as jw
from jaxworld.core.kinds import Pool
from jaxworld.worlds.acs import dry_run
from jaxworld.worlds.acs.lowering import compile_modules
from jaxworld.worlds.formats.wad.behavior import read_module
from jaxworld.worlds.formats.wad.container import Lump
from tests.acskit import CLOSED, ENTER, FORMATS, OPEN, assemble
from tests.stages.acs.test_against_vizdoom import LEVELS
from tests.wadkit import Room, Thing, box, draw, map_lumps, write_wad

pytest.importorskip("vizdoom")

IMP = dry_run.ThingKind("imp", Pool.ACTORS)
SPAWN = '"DoomImp" 0 0 0 PushMapVar:0 0 Spawn Drop'


def make(folder, behavior, **options):
    *first, end = map_lumps(draw([Room(box(0, 0, 256, 256))], [Thing(64, 64)]))
    return jw.make(write_wad(folder / "task.wad", [*first, ("BEHAVIOR", behavior), end]), **options)


def estimate(behavior, ticks=100):
    module = read_module(Lump("BEHAVIOR", Path("task.wad"), memoryview(behavior)))
    program = compile_modules([module], [], 1, lambda special: False)
    return dry_run.estimate_needs(program, dry_run.Setting({0: IMP}, [], [], players=1, skill=3, ticks=ticks))


def test_everything_that_is_lacking_is_named_at_once(tmp_path):
    scripts = {
        (
            1,
            OPEN,
        ): '"Minotaur" 0 0 0 0 0 Spawn Drop 0 16 1 SetActorProperty 1 Special:173:1 0 0 Function:75:2 Terminate',
        (2, ENTER): "0 PushMapVar:0 1 SetActorProperty PushMapVar:0 16 Special:11:2 0 0 ReplaceTextures Terminate",
    }
    with pytest.raises(jw.JaxworldError) as error:
        make(tmp_path, assemble(scripts))
    for name in ("task.wad", "Minotaur", "APROP_Friendly", "NoiseAlert", "CheckFlag", "computed", "Door_Open"):
        assert name in str(error.value)
    assert "ReplaceTextures" in str(error.value)
    assert "scripts" not in make(tmp_path, assemble(scripts), ignore_scripts=True).stages


def test_a_world_without_its_scripts_is_another_world(tmp_path):
    behavior = assemble({(1, OPEN): "Terminate"})
    assert make(tmp_path, behavior).fingerprint != make(tmp_path, behavior, ignore_scripts=True).fingerprint


def test_a_script_that_cannot_ever_yield_is_refused_by_its_number(monkeypatch):
    monkeypatch.setattr(dry_run, "MAX_INSTRUCTIONS_PER_TICK", 5000)
    with pytest.raises(jw.JaxworldError, match=r"task\.wad, lump BEHAVIOR, script 7: it never yields"):
        estimate(assemble({(7, OPEN): "3 Delay @again IncMapVar:0 Goto:again"}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Add Terminate", "pops more values"),
        ("@again 1 Goto:again", "different depths"),
        ("Goto:99999", "would be at byte 99,999"),
        ("Call:3 Terminate", "function 3"),
        ("0 PushScriptArray:0 Terminate", "an array that it does not have"),
        ("PushGlobalVar:64 Terminate", "no global variable 64"),
        ("ReturnVoid", "as if it were a function"),
    ],
)
def test_damaged_instructions_are_an_error_with_their_place(text, cause):
    with pytest.raises(jw.JaxworldError, match=rf"task\.wad, lump BEHAVIOR.*{cause}"):
        estimate(assemble({(1, OPEN): text}))


@pytest.mark.parametrize("format", FORMATS)
def test_bytecode_that_is_cut_off_is_an_error_unless_scripts_are_ignored(tmp_path, format):
    behavior = assemble({(1, OPEN): '"Clip" 5 GiveInventory Terminate'}, format=format)
    for length in range(1, len(behavior) - 8):
        with pytest.raises(jw.JaxworldError, match="damaged or cut off"):
            estimate(behavior[:length])
    assert make(tmp_path, behavior[:30], ignore_scripts=True)


def test_any_damage_gives_a_program_or_our_own_error(monkeypatch):
    monkeypatch.setattr(dry_run, "MAX_INSTRUCTIONS_PER_TICK", 500)
    rng = random.Random(0)
    originals = [level()[0][1] for level in LEVELS[1:]]
    refused = 0
    for _ in range(500):
        data = bytearray(rng.choice(originals))
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
        try:
            estimate(bytes(data), ticks=3)
        except jw.JaxworldError as error:
            assert "task.wad, lump BEHAVIOR" in str(error)
            refused += 1
    assert 50 < refused < 450


def test_there_is_room_for_all_that_a_loop_spawns_until_the_timeout():
    behavior = assemble({(1, OPEN): f"@again {SPAWN} 10 Delay Goto:again"})
    assert 10 <= estimate(behavior, ticks=100).entities["imp"] <= 12
    assert 100 <= estimate(behavior, ticks=1000).entities["imp"] <= 102


@pytest.mark.parametrize(("removal", "least", "most"), [("PushScriptVar:0 Special:132:1", 6, 8), ("", 60, 200)])
def test_monsters_that_come_back_need_a_thread_each_and_more_room_if_corpses_stay(removal, least, most):
    add = f"IncMapVar:0 {SPAWN} PushMapVar:0 226 2 0 PushMapVar:0 0 0 SetThingSpecial "
    scripts = {(1, OPEN): add * 6 + "Terminate", (2, CLOSED, 1): f"{removal} 30 Delay {add} Terminate"}
    needs = estimate(assemble(scripts), ticks=1000)
    assert least <= needs.entities["imp"] <= most
    assert needs.threads >= 6
