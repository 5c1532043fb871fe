"""What changes play in a map or a .cfg is either simulated as in ViZDoom, or refused by name."""

import warnings

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate import score
from jaxworld.vizdoom.tasks import open_task, read_settings
from tests import wadkit
from tests.wadkit import Room, Thing, box

pytestmark = pytest.mark.filterwarnings("ignore::jaxworld.JaxworldWarning")

WALL = ((0, 0), (0, 256))
ZOMBIEMAN = 3004


def room(line=None, sector=None, thing=None, things=()):
    """Draws one room, with the given UDMF fields on a wall, on its sector and on a zombieman."""
    others = [] if thing is None else [Thing(200, 128, ZOMBIEMAN, 180, thing)]
    drawing = wadkit.draw([Room(box(0, 0, 256, 256), fields=sector or {})], [Thing(64, 128), *others, *things])
    drawing.line(*WALL).update(line or {})
    return drawing


def write_task(folder, settings="", drawing=None):
    wadkit.write_map(folder / "room.wad", drawing or room())
    (folder / "task.cfg").write_text(f"doom_scenario_path = room.wad\navailable_buttons = {{ ATTACK }}\n{settings}")
    return folder / "task.cfg"


@pytest.mark.parametrize(
    ("drawing", "lump", "message"),
    [
        (room(sector={"gravity": 0.5}), None, "sector field `gravity`"),
        (room(sector={"damageamount": 5, "damagehazard": True}), None, "`damagehazard`"),
        (room(sector={"special": 40}), None, r"sector specials: 40 \(x1\)"),
        (room(line={"special": 243, "playerpush": True}), None, "`playerpush`"),
        (room(line={"special": 72, "playercross": True}), None, "line specials: 72"),
        (room(line={"special": 181}), None, "slopes"),
        (room(thing={"friend": True}), None, "thing field `friend`"),
        (room(thing={"special": 243}, things=[Thing(200, 40, ZOMBIEMAN)]), None, "things' specials: 243"),
        (room(things=[Thing(200, 40, 9050)]), None, "things of unknown types: 9050"),
        (room(things=[Thing(200, 40)]), None, "voodoo dolls"),
        (room(), ("DEHACKED", b"Misc 0\r\nInitial Health = 30\r\n"), r"DEHACKED \(Misc\)"),
        (room(), ("MAPINFO", b'map MAP01 "A" { gravity = 400 }'), r"MAPINFO \(gravity\)"),
        (room(), ("MAPINFO", b'gameinfo { playerclasses = "Mine" }'), r"MAPINFO \(playerclasses\)"),
        (room(), ("KEYCONF", b"addplayerclass Mine"), "KEYCONF"),
    ],
)
def test_what_a_wad_has_that_is_not_simulated_is_refused_by_name(tmp_path, drawing, lump, message):
    path = wadkit.write_map(tmp_path / "a.wad", drawing, lumps=[lump] if lump else [])
    with pytest.raises(jw.JaxworldError, match=f"MAP01 has .*{message}.*ignore_scripts"):
        jw.make(path)


@pytest.mark.parametrize(
    ("drawing", "lump"),
    [
        (room(line={"special": 208, "playerpush": False}, things=[Thing(9, 9, 9800)]), None),
        (room(), ("DEHACKED", b"[STRINGS]\nHUSTR_1 = Thing 1\n[PARS]\npar 1 30\n")),
        (room(), ("DECORATE", b"actor Unused : Medikit 20000 { Radius 4 }")),
        (room(), ("MAPINFO", b'map MAP01 "A" { sky1 = "SKY2" } map MAP02 "B" { gravity = 400 }')),
    ],
)
def test_what_does_not_change_play_loads(tmp_path, drawing, lump):
    assert jw.make(wadkit.write_map(tmp_path / "a.wad", drawing, lumps=[lump] if lump else [])).levels == (0,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("available_buttons += { STRIFE }", "the button STRIFE"),
        ("game_args = +name me +sv_fastmonsters 1", r"has game_args \+sv_fastmonsters 1\."),
        ("living_reward = -1 # cost", "a comment after the value of living_reward"),
    ],
)
def test_what_a_cfg_has_that_is_not_simulated_is_refused_unless_the_user_opts_out(tmp_path, settings, message):
    with pytest.raises(jw.JaxworldError, match=message):
        jw.make(write_task(tmp_path, settings))
    assert jw.make(tmp_path / "task.cfg", ignore_scripts=True).buttons == ("attack",)


def test_a_ports_rules_do_not_run_beside_the_scripts_of_another_wad(world_from):
    with pytest.raises(jw.JaxworldError, match="ACS scripts"):
        world_from('extends = "doom/basic"\nterrain.wad = "vizdoom:simpler_basic.wad"')


def test_spawns_beside_a_maps_scripts_are_warned_of_unless_the_file_says_so(world_from):
    text = 'extends = "vizdoom:basic.wad"\nspawns = [{ kind = "imp" }]\n'
    with pytest.warns(jw.JaxworldWarning, match="ACS scripts run too"):
        assert "scripts" in world_from(text).stages
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*ACS scripts")
        assert "scripts" in world_from(text + "ignore_scripts = false").stages


def test_a_cfg_without_a_scenario_says_which_map_it_plays(tmp_path):
    (tmp_path / "conf.cfg").write_text("episode_timeout = 100")
    with pytest.warns(jw.JaxworldWarning, match="plays MAP01 of Freedoom 2. To play your own WAD"):
        jw.make(tmp_path / "conf.cfg", monsters=False)


@pytest.mark.parametrize("settings", ["living_reward = -1 # cost", 'episode_timeout = "300"'])
def test_vizdoom_is_never_given_a_cfg_that_it_reads_as_another_task(tmp_path, settings):
    with pytest.raises(jw.JaxworldError, match="ViZDoom reads"):
        score("random", write_task(tmp_path, settings), engine="vizdoom")


class AlwaysAttack:
    def start(self):
        return 0

    def act(self, observation, carry, key):
        return jw.Action(attack=1.0), carry


@pytest.mark.parametrize(
    ("drawing", "settings"),
    [
        (room(thing={}), "kill_reward = 100"),
        (room(thing={"special": 243}), "map_exit_reward = 100"),
        (room(sector={"damageamount": 20}), "living_reward = 1"),
    ],
    ids=["kill_reward", "exit on death", "damageamount"],
)
def test_kill_rewards_exits_on_death_and_sector_damage_match_vizdoom(tmp_path, drawing, settings):
    path = write_task(tmp_path, f"episode_timeout = 250\nepisode_start_time = 15\ndoom_skill = 2\n{settings}", drawing)
    with open_task(read_settings(path)) as engine:
        vizdoom_returns = [engine.episode(lambda: np.ones(1), seed=seed, steps=300, repeat=1)[0] for seed in range(3)]
    jaxworld_returns = score(AlwaysAttack(), path, episodes=3, resolution=(8, 8)).returns
    assert min(vizdoom_returns) >= 100
    np.testing.assert_allclose(jaxworld_returns, vizdoom_returns, atol=1)


def test_a_translated_udmf_line_finds_its_sector_by_arg0(tmp_path):
    rooms = [Room(box(0, 0, 256, 256)), Room(box(256, 0, 272, 256), ceiling=0, fields={"id": 5})]
    drawing = wadkit.draw(rooms, [Thing(224, 128)])
    drawing.line((256, 0), (256, 256)).update(special=63, arg0=5)
    text = wadkit.textmap(drawing, "ZDoomTranslated").encode()
    world = jw.make(wadkit.write_wad(tmp_path / "a.wad", [("MAP01", b""), ("TEXTMAP", text), ("ENDMAP", b"")]))
    assert np.count_nonzero(world.terrain.moving.mover) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('terrain = { generator = "maze", legend.D.special = "door" }', "`legend` does nothing without a `grid`"),
        ('terrain = { grid = "@.", edit_chunks = 9 }', "`edit_chunks` does nothing without voxels"),
        ('terrain.grid = "@."\nkinds.a = { slots = 1, melee.damage = 3 }', "`melee` does nothing without `hunts`"),
        ('terrain.grid = "@."\nspecials.a = { speed = 3 }', "`speed` does nothing without `moves`"),
        ('terrain.grid = "@."\nrules = [{ then = "end()", slots = 3 }]', "a rule's `slots` is for matches that wait"),
        ('extends = "maze"\nterrain = { size = 64, levels = 4096 }', "are too many; the limit is"),
    ],
)
def test_a_key_that_does_nothing_or_asks_too_much_is_refused(world_from, text, message):
    with pytest.raises(jw.JaxworldError, match=f"line \\d+: .*{message}"):
        world_from(text)


def test_a_map_whose_lines_cross_too_often_is_refused(tmp_path):
    drawing = wadkit.draw([Room(box(0, 0, 2000, 2000))], [Thing(20, 20)])
    for offset in range(100, 1900, 8):
        drawing.add_line((offset, 50), (offset, 1950), {"sector": 0})
        drawing.add_line((50, offset), (1950, offset), {"sector": 0})
    with pytest.raises(jw.JaxworldError, match="MAP01: its lines cross or overlap too often"):
        jw.make(wadkit.write_map(tmp_path / "a.wad", drawing))
