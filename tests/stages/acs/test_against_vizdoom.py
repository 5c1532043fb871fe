"""Scripts report into ACS's globals, which are compared with ViZDoom's in every tick. Each WAD is a level."""

import itertools
import struct

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.action import action_from_buttons
from jaxworld.vizdoom.process import run_game
from jaxworld.vizdoom.tasks import load_config
from tests.acskit import CLOSED, DEATH, ENTER, OPEN, assemble, exports
from tests.conftest import assert_same
from tests.wadkit import Room, Thing, box, draw, in_namespace, map_lumps, write_wad

vizdoom = pytest.importorskip("vizdoom")

BUTTONS = ("move_forward", "use", "attack")
CFG = f"""episode_start_time = 10
episode_timeout = 100
map_exit_reward = 7
screen_resolution = RES_256X144
render_hud = true
render_messages = false
available_buttons = {{ {" ".join(BUTTONS).upper()} }}
"""
TICKS = 70
USERS = 60
EXECUTE, SUSPEND, TERMINATE, WITH_RESULT, ALWAYS = 80, 81, 82, 84, 226
HEALTH, SPEED = 0, 1


def report(*expressions, first=1):
    """Puts the value of each expression in a global of its own."""
    return " ".join(f"{text} AssignGlobalVar:{number}" for number, text in enumerate(expressions, first)) + " "


def log(digit, number=1):
    """Appends a digit to a global, which shows the order in which scripts ran."""
    return f"PushGlobalVar:{number} 8 Multiply 16777215 AndBitwise {digit} Add AssignGlobalVar:{number} "


def mix(expressions):
    """One number that depends on every bit of many values, and that a float32 holds."""
    return "0 " + " ".join(f"31 Multiply {text} Add" for text in expressions) + " 1000003 Modulus"


def arithmetic():
    rng = np.random.default_rng(0)
    pairs = [(7, 2), (-7, 2), (7, -2), (3, 3), (0, 5), (1, 2**31 - 1), (2**30, 3), (-98304, 163840)]
    pairs += (rng.integers(-(2**31), 2**31, (6, 2)) >> rng.integers(0, 20, (6, 2))).tolist()
    names = (
        "Add Subtract Multiply Divide Modulus Eq Ne Lt Gt Le Ge AndLogical OrLogical AndBitwise OrBitwise EorBitwise"
    )
    values = [mix(f"{a} {b} {name}" for a, b in pairs) for name in [*names.split(), "FixedMul", "FixedDiv"]]
    values += [mix(f"{a} {b % 32} {name}" for a, b in pairs) for name in ("LShift", "RShift")]
    values += [mix(f"{a} 0 Add {name}" for a, _ in pairs) for name in ("UnaryMinus", "NegateLogical", "NegateBinary")]
    values += [f"{angle} {name} 16 Divide" for angle in (0.1, -0.3) for name in ("Sin", "Cos")]
    values += ["1.0 2.0 VectorAngle 16 Divide", "-3.0 -1.0 VectorAngle 16 Divide", "3.0 4.0 Function:50:2"]
    values += [
        "5 0 FixedDiv",
        "9 9 Random",
        "1 2 Swap Subtract",
        "6 Dup Multiply",
        '"seven" StrLen',
        "150 Function:48:1",
    ]
    values += [
        "Push3Bytes:1:2:3 PushBytes:2:4:5 PushByte:200 Add Multiply Add Multiply Add",
        "GameSkill",
        "PlayerCount",
    ]
    return [("BEHAVIOR", assemble({(1, OPEN): report(*values) + "1 0 Divide " + report(1, first=60) + "Terminate"}))]


def variables_and_functions():
    updates = ["Add", "Sub", "Mul", "Div", "Mod", "And", "Eor", "Or", "Ls", "Rs"]
    text = ""
    values = []
    for scope, shape in itertools.product(("Script", "Map", "World", "Global"), ("Var", "Array")):
        index = {"ScriptArray": 1, "MapArray": 5, "GlobalVar": 61}.get(scope + shape, 1)
        place = f"{scope}{shape}:{index}"
        cell = "2 " if shape == "Array" else ""
        text += f"{cell}100003 Assign{place} {cell}Inc{place} {cell}Inc{place} {cell}Dec{place} "
        for name, operand in zip(updates, (9, 2, 11, 3, 9973, 0x1FFE, 77, 513, 4, 1), strict=True):
            # ViZDoom, like ZDoom, takes the index of this p-code from the wrong place.
            if (name, scope, shape) != ("Or", "Global", "Array"):
                text += f"{cell}{operand} {name}{place} "
        values.append(f"{cell}Push{place}")
    values += [
        "0 PushMapArray:5",
        "9 PushMapArray:5",
        "-1 PushScriptArray:1",
        "PushMapVar:0 IncMapVar:0 PushMapVar:0 Add",
    ]
    values += ["100 7 Call:0 Add", "PushMapVar:0 5 3 Call:1 PushMapVar:0 Add Add"]
    values += [f"{value} Call:2" for value in (1, 5, 6, 9)]
    functions = {
        ("fibonacci", 1, 0): """PushScriptVar:0 2 Lt IfNotGoto:more PushScriptVar:0 ReturnVal
            @more PushScriptVar:0 1 Subtract Call:0 PushScriptVar:0 2 Subtract Call:0 Add ReturnVal""",
        (
            "change",
            2,
            1,
        ): """1000 AddMapVar:0 IncScriptVar:2
            PushScriptVar:0 PushScriptVar:1 Subtract PushScriptVar:2 Add ReturnVal""",
        ("choose", 1, 0): """PushScriptVar:0 CaseGoto:1:one CaseGotoSorted:2:5:five:6:six Drop 40 ReturnVal
            @one 10 ReturnVal @five 20 ReturnVal @six 30 ReturnVal""",
    }
    text += "9 55 AssignMapArray:5 1 1 CallDiscard:1 " + report(*values)
    text += 'BeginPrint "hello" PrintString MoreHudMessage 0 1 0 0 0 1.0 OptHudMessage EndHudMessage Terminate'
    behavior = assemble({(1, OPEN): text}, functions, values=[4], arrays={5: [8, 9, 10]}, local_arrays={1: [2, 3]})
    return [("BEHAVIOR", behavior)]


def threads():
    scripts = {
        (1, OPEN): log(1) + f"10 0 Special:{EXECUTE}:2 10 0 Special:{EXECUTE}:2 12 Delay " + log(1) + "Terminate",
        (2, OPEN): log(2)
        + "DelayDirectB:12 "
        + log(2)
        + f"11 0 6 Special:{ALWAYS}:3 11 0 7 Special:{ALWAYS}:3 Terminate",
        (3, ENTER): log(3) + "0 Delay 12 Delay " + log(3) + report("PlayerNumber", "Timer", first=2) + "Terminate",
        (4, ENTER): f"""{log(4)} 20 Delay 12 5 6 0 0 LSpec5Result:{WITH_RESULT} AssignGlobalVar:4
            "by name" 0 9 Function:45:3 Drop 10 0 Special:{SUSPEND}:2 9 Delay 10 0 Special:{EXECUTE}:2
            13 0 Special:{EXECUTE}:2 13 ScriptWait Timer AssignGlobalVar:5 5 Delay 10 0 Special:{TERMINATE}:2
            10 3 Special:{ALWAYS}:2 9 Delay 0 Special:243:1 Terminate""",
        (10, CLOSED): "IncGlobalVar:6 0.25 AddGlobalVar:0 2 Delay Restart",
        (11, CLOSED, 1): log("PushScriptVar:0", 7) + "Terminate",
        (12, CLOSED, 2): "PushScriptVar:0 PushScriptVar:1 Multiply SetResultValue 1 Delay IncGlobalVar:8 Terminate",
        (13, CLOSED): "6 Delay Terminate",
        ("By Name", CLOSED, 1): "PushScriptVar:0 AssignGlobalVar:9 Suspend IncGlobalVar:9 Terminate",
    }
    return [("BEHAVIOR", assemble(scripts))]


def hexen_format():
    text = "DelayDirect:15 GiveInventoryDirect:0:7 " + report("CheckInventoryDirect:0", "RandomDirect:3:3")
    scripts = {
        (1, ENTER): text + f"LSpec3Direct:{ALWAYS}:2:0:5 Terminate",
        (2, CLOSED, 1): report("PushScriptVar:0", first=3) + "Terminate",
    }
    return [("BEHAVIOR", assemble(scripts, format="ACS0", strings=["Clip"]))]


def libraries():
    shared = assemble(
        {},
        {("twice", 1, 0): "IncMapVar:0 PushScriptVar:0 2 Multiply ReturnVal"},
        values=[40],
        chunks=[exports("calls")],
    )
    loaded = assemble(
        {(7, ENTER): report('"Shell" TagString Dup 3 GiveInventory CheckInventory', first=5) + "Terminate"}
    )
    imports = [("LOAD", b"shared\0"), ("MIMP", struct.pack("<i", 3) + b"calls\0")]
    text = report("21 Call:0", "PushMapVar:3", '"Clip" CheckInventory') + "Terminate"
    behavior = assemble({(1, ENTER): text}, {("twice", 1, 0): None}, format="ACSE", chunks=imports)
    return [
        ("BEHAVIOR", behavior),
        ("LOADACS", b"loaded"),
        *in_namespace("A", [("SHARED", shared), ("LOADED", loaded)]),
    ]


def things():
    spawns = [
        '"Demon" 400.0 400.0 0 20 64 Spawn',
        '"Demon" 420.0 400.0 0 21 0 Spawn',  # on another
        '"Medikit" 420.0 400.0 20.0 22 0 Spawn',  # which an item may be
        '"Demon" 500.0 100.0 0 23 0 Spawn',  # in a wall
        '"Demon" 300.0 400.0 100.0 23 0 Spawn',  # in the ceiling
        '"Stimpack" 5 24 0 SpawnSpot',
        "20 100.0 400.0 0 0 SetActorPosition",
        "20 10.0 400.0 0 0 SetActorPosition",
        "20 GetActorAngle",
    ]
    watched = ["20 GetActorX", "22 GetActorZ", "24 GetActorY", f"20 {HEALTH} GetActorProperty"]
    watched += ['"Demon" 0 ThingCountName', "0 24 ThingCount", "20 ClassifyActor", "0 ClassifyActor", "99 GetActorX"]
    watched += [
        f'"{name}" CheckInventory' for name in ("Clip", "ClipBox", "Shell", "Shotgun", "Fist", "Health", "Armor")
    ]
    watched += [
        '"Shotgun" CheckWeapon',
        "-1 1 GetPlayerInput",
        "-1 0 GetPlayerInput",
        "ActivatorTID",
        "0 GetActorPitch",
    ]
    scripts = {
        (1, OPEN): report(*spawns)
        + f"""20 {SPEED} 0 SetActorProperty 20 99 6 Special:177:3
            20 {ALWAYS} 5 0 3 4 0 SetThingSpecial 20 Delay 20 100 0 Special:119:3
            5 Delay 20 100 0 Special:119:3 Terminate""",
        (2, ENTER): "@again " + report(*watched, first=10) + "1 Delay Goto:again",
        (3, ENTER): """12 Delay "Fist" 1 TakeInventory "ClipBox" 6 GiveInventory "Clip" 9 TakeInventory 2 Delay
            "Shotgun" 1 GiveInventory "GreenArmor" 1 GiveInventory 0 30 0 Special:119:3 2 Delay "Shotgun" SetWeapon Drop
            "Stimpack" 3 GiveInventory 0 77 Special:176:2 0 2000 SetActorPitch 45 Delay ClearInventory Terminate""",
        (5, CLOSED, 2): "PushScriptVar:0 PushScriptVar:1 Multiply AddGlobalVar:40 2 Delay 20 Special:132:1 Terminate",
        (6, CLOSED, 1): "PushScriptVar:0 AddGlobalVar:41 ActivatorTID AssignGlobalVar:42 Terminate",
    }
    return [("BEHAVIOR", assemble(scripts))]


def sectors():
    scripts = {
        (1, OPEN): """12 Delay 3 8 12 Special:23:3 3 TagWait Timer AssignGlobalVar:1
            3 "LAVA1" ChangeFloor 3 4 14 4 0 Special:214:5 3 64 4 1 Special:37:4 Terminate""",
        (2, ENTER): "@again " + report("0 GetActorFloorZ", "PlayerHealth", first=2) + "1 Delay Goto:again",
        (3, ENTER): "60 Delay 0 Special:73:1 Terminate",
        (6, CLOSED, 1): "Terminate",
    }
    return [("BEHAVIOR", assemble(scripts))]


def runaway():
    text = "20 Delay @again 0 GetActorX IfGoto:again Terminate"
    return [("BEHAVIOR", assemble({(1, ENTER): text, (2, DEATH): "Terminate"}))]


def doll():
    text = "@again " + report(f"0 {HEALTH} GetActorProperty 100 Lt") + "1 Delay Goto:again"
    return [("BEHAVIOR", assemble({(1, ENTER): text}))]


LEVELS = [arithmetic, variables_and_functions, threads, hexen_format, libraries, things, sectors, doll, runaway]


def write_level(folder, level):
    spots = [Thing(300, y, type=9001, fields={"id": 5}) for y in (100, 200)]
    bonus = Thing(150, 64, type=2014, fields={"special": ALWAYS, "arg0": 6, "arg2": 100})
    starts = [Thing(128, 64)] * (level is doll) + [Thing(64, 64, angle=0)]
    drawing = draw([Room(box(0, 0, 512, 512), fields={"id": 3})], [*starts, *spots, bonus])
    switch = {"special": EXECUTE, "arg0": 6, "arg2": 1, "playeruse": True, "repeatspecial": True}
    drawing.line((512, 0), (512, 512)).update(switch)
    behavior, *others = level()
    *first, end = map_lumps(drawing)
    return write_wad(folder / f"{level.__name__}.wad", [*first, behavior, end, *others])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    (folder / "task.cfg").write_text(CFG)
    return folder


@pytest.fixture(scope="module")
def world(folder):
    return jw.make(folder / "task.cfg", wad=[write_level(folder, level) for level in LEVELS], resolution=(144, 256))


def presses(level):
    """The player of `things` walks over a bonus to a switch, and works that. That of `doll` shoots."""
    return [[level is things, level is things and tick % 4 == 0, level is doll and tick > 9] for tick in range(TICKS)]


def play_here(world, level):
    states = [world.reset(jax.random.key(0), LEVELS.index(level))]
    for pressed in presses(level):
        if not states[-1].ended:
            states.append(world.step(states[-1], action_from_buttons(BUTTONS, np.array(pressed))))
    return jax.device_get(states)


def play_there(folder, level):
    game = load_config(folder / "task.cfg")
    game.set_doom_scenario_path(str(folder / f"{level.__name__}.wad"))
    variables = [getattr(vizdoom.GameVariable, f"USER{number + 1}") for number in range(USERS)]
    with run_game(game, level.__name__):
        game.new_episode()
        rows = [[0, *map(game.get_game_variable, variables)]]
        for pressed in presses(level):
            if not game.is_episode_finished():
                rows.append([game.make_action(pressed), *map(game.get_game_variable, variables)])
    return np.array(rows, np.float32)


@pytest.mark.parametrize("level", LEVELS[:-1])
def test_rewards_and_globals_are_vizdooms_in_every_tick(world, folder, level):
    expected = play_there(folder, level)
    states = play_here(world, level)
    actual = np.array(
        [[state.reward[0], *(state.variables.get(f"user{n + 1}", 0) for n in range(USERS))] for state in states]
    )
    assert expected[:, 1:].any()
    differences = {}
    for tick, column in np.argwhere(actual[: len(expected)] != expected[: len(actual)]).tolist():
        differences.setdefault(column, (tick, actual[tick, column].item(), expected[tick, column].item()))
    assert (differences, len(actual)) == ({}, len(expected))
    assert not states[-1].overflow


def test_a_script_that_stops_yielding_ends_its_episode_in_an_error(world):
    state = play_here(world, runaway)[-1]
    assert state.truncated
    assert state.tick == 11
    with pytest.raises(jw.JaxworldError, match="never yields"):
        jw.Env(world).step(jax.random.key(0), state.replace(truncated=False), 0)


def test_a_saved_state_goes_on_in_the_middle_of_its_scripts(world, tmp_path):
    states = play_here(world, threads)
    jw.save(tmp_path / "saved", {"world": world, "state": states[15]})
    saved = jw.load(tmp_path / "saved")
    state = saved["state"]
    for pressed in presses(threads)[15 : len(states) - 1]:
        state = saved["world"].step(state, action_from_buttons(BUTTONS, np.array(pressed)))
    assert_same(state, states[-1])


def test_flashes_and_a_wide_screen_look_as_in_vizdoom(folder, world):
    states = play_here(world, sectors)
    game = load_config(folder / "task.cfg")
    game.set_doom_scenario_path(str(folder / "sectors.wad"))
    with run_game(game, "sectors", (144, 256)):
        game.new_episode()
        frames = []
        for pressed in presses(sectors)[:25]:
            frames.append(game.get_state().screen_buffer)
            game.make_action(pressed)
    for tick in (1, 24):  # the upper rows, since ViZDoom does not animate the lava by the tick
        ours = np.asarray(world.render(states[tick]).rgb, float)
        assert np.abs(ours - frames[tick])[:70].mean() < 4
    redness = [frame[:70, :, 0].mean() - frame[:70, :, 1].mean() for frame in (frames[1], frames[24])]
    assert redness[1] > redness[0] + 12


def test_a_hit_draws_blood_for_a_moment(world):
    states = play_here(world, doll)
    hit = next(tick for tick, state in enumerate(states) if state.variables["user1"])
    is_effect = [np.any(world.render(states[tick]).semantic == jw.Semantic.EFFECT) for tick in (hit - 1, hit + 2)]
    assert is_effect == [False, True]


def test_the_accelerators_program_and_gradients_run_the_scripts_alike(tmp_path):
    scripts = {(1, ENTER): "ClearInventory 0 3 Call:0 AssignGlobalVar:1 @again 1.0 AddGlobalVar:0 2 Delay Goto:again"}
    functions = {("pick", 2, 0): "PushScriptVar:0 PushScriptVar:1 Random 0 GetActorX Add ReturnVal"}
    *first, end = map_lumps(draw([Room(box(0, 0, 512, 512))], [Thing(64, 64)]))
    write_wad(tmp_path / "plain.wad", [*first, ("BEHAVIOR", assemble(scripts, functions)), end])
    world = jw.make(tmp_path / "plain.wad")
    assert "weapons" not in world.stages
    keys = jax.random.split(jax.random.key(0), 8)

    def walk(forward, key):
        state = world.step(world.step(world.reset(key), jw.Action(forward=forward)), jw.Action())
        return state.entities.position[0, 0], (state.variables["user1"], state.reward)

    _, expected = jax.jit(jax.vmap(walk, (None, 0)))(0.5, keys)
    with jw.use_backend("accelerator"):
        slopes, actual = jax.jit(jax.vmap(jax.jacfwd(walk, has_aux=True), (None, 0)))(0.5, keys)
    assert_same(actual, expected)
    assert len(set(expected[0].tolist())) > 1
    np.testing.assert_allclose(slopes, 0.78125 * (1 + 0.90625), rtol=1e-5)
