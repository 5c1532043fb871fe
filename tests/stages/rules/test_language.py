"""The semantics of the rule language, on small worlds in which only the rules run and the test supplies the events."""

import functools
import math
from pathlib import Path
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.config.tables import merge
from jaxworld.core.kinds import Activity
from jaxworld.core.step import call_stage
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.spec import Source, WorldSpec

# Cells are 64 wide, so the player is at (32, 96), the robots at (160, 96) and (288, 32), the gate at (96, 160) and the
# coins at (32, 32) and (96, 32). A wall hides the second robot.
ROOM = {
    "terrain": {
        "grid": ".g.#p\n@.r#.\ncc.#r",
        "legend": {
            "r": {"kind": "robot"},
            "c": {"kind": "coin"},
            "g": {"kind": "gate"},
            "p": {"tag": "pad", "damage": 1},
        },
    },
    "params": {"half": 0.5},
    "kinds": {
        "player": {"attributes": {"stamina": 7}},
        "robot": {"health": 30, "solid": True, "category": "monster", "height": 56, "slots": 0},
        "gate": {"solid": True, "height": 64},
        "coin": {"radius": 8, "attributes": {"worth": 2}, "gives": {"stamina": 1}, "slots": 0},
    },
}
PLAYER, ROBOT, HIDDEN, GATE, COIN, FAR_COIN = range(6)


def make_world(rules: list[dict[str, Any]], variables: Any = (), **tables: Any) -> jw.World:
    spec = WorldSpec(**merge(ROOM, tables), variables=dict.fromkeys(variables, 0), rules=rules)
    return assemble(Source("room", spec, str), (8, 8)).world


def run_rules(world: jw.World, state: jw.State, stage_name: str = "rules") -> jw.State:
    """Runs one tick of the rules alone, with `use` held, and then clears the events."""
    state = state.replace(reward=jnp.zeros_like(state.reward))
    action = jw.Action(use=1.0).for_players(world.players)
    state = call_stage(world, stage_name, world.stages[stage_name], state, action)
    return state.replace(tick=state.tick + 1, events=jax.tree.map(jnp.zeros_like, state.events))


tick = jax.jit(run_rules, static_argnames="stage_name")


def state_at(world: jw.World, ticks: int = 0) -> jw.State:
    return world.reset(jax.random.key(0)).replace(tick=jnp.int32(ticks))


def with_fields(state: jw.State, slot: int, **fields: Any) -> jw.State:
    return state.replace(entities=state.entities.with_slot(slot, **fields))


def with_event(state: jw.State, event: str, *slots: int) -> jw.State:
    flags = state.events[event]
    flags = flags.at[np.array(slots)].set(flags.dtype.type(1))
    return state.replace(events=state.events | {event: flags})


EXPECTED_VALUES = {
    "1 + 2 * 3 - 8 / 16": 6.5,
    "-HALF + +2 # a comment\n + True": 2.5,
    "-7 // 2 + -7 % 4 * 10": 6,
    "1 / 0 + 1 // 0 + 1 % 0 + sqrt(-4)": 0,
    "1e9 * 1e9 * 1e9 * 1e9 * 1e9 * half": 1e9,
    "min(3, 1, 2) + max(10, 20) + abs(-300) + floor(-0.5)": 320,
    "clamp(5, 0, 2) + clamp(high=9, low=4, value=1) + sqrt(81)": 15,
    "sin(30) + cos(180)": -0.5,
    "(1 < 2 <= 2) + 2 * (1 < 3 < 2) + 4 * (1 != 2 == 2) + 8 * (2 > 1 >= 1)": 13,
    "(true and not false) + 2 * (false or false) + 4 * (false or true and true)": 5,
    "10 if half > 1 else 20": 20,
    "tick + level": 6,
    "every(3) + 2 * every(4) + 4 * every(0)": 5,
    "chance(1) + 2 * chance(0)": 1,
    "player.x + 1000 * player.y + player.z": 96032,
    "Player.Stamina + player.health + player.id + player.alive": 109,
    "player.speed + player.angle": 355,
    "count(robot) + 10 * count([coin, gate]) + 100 * count(monster) + 1000 * count(powerup)": 232,
    "nearest(robot).x + nearest(coin, nearest(robot)).x": 256,
    "nearest(robot, nearest(robot)).x": 288,
    "nearest(player).alive + nearest(powerup).x + (nearest(player) == nearest(player))": 0,
    "distance(player, nearest(player))": 1e6,
    "distance(player, nearest(gate))": math.hypot(64, 64),
    "(nearest(monster) == nearest(robot)) + 2 * (player != nearest(robot))": 3,
    "is_kind(player, player) + 2 * is_kind(nearest(coin), [gate, 'robot'])": 1,
    "sees(player, nearest(robot)) + 2 * sees(nearest(robot), player) + 4 * sees(player, nearest(coin))": 1,
    "in_sight(nearest(robot), player) + 2 * in_sight(player, nearest(robot, nearest(robot)))": 1,
    "inside(player, pad) + 2 * inside(player, pad, 256) + 4 * inside(player, pad, 255)": 2,
    "pressed(use) + 2 * pressed(jump, player) + 4 * fired()": 1,
    "died(nearest(robot)) + 2 * died(player) + 4 * hurt(player) + 8 * hurt(nearest(robot))": 5,
    "taken(nearest(coin)) + 2 * taken(nearest(coin, nearest(robot)))": 2,
    "killer(nearest(robot)).stamina + killer(player).alive": 7,
}
NAMED_EXPRESSIONS = {"share": "uniform(2, 4)", "die": "integer(1, 6)", "again": "integer(1, 6)", "rare": "chance(0.25)"}
NAMED_EXPRESSIONS |= {f"on_{kind}": f"touching(player, nearest({kind}))" for kind in ("coin", "gate", "robot")}


@functools.cache
def expression_world() -> jw.World:
    """Returns a world that assigns each expression above to a variable."""
    texts = {f"v{index}": text for index, text in enumerate(EXPECTED_VALUES)} | NAMED_EXPRESSIONS
    return make_world([{"then": f"{name} = {text}"} for name, text in texts.items()], texts)


@functools.cache
def evaluated_state() -> jw.State:
    state = with_fields(state_at(expression_world(), 6), PLAYER, velocity=[3, 4, 9], yaw=math.radians(-10))
    state = with_event(with_fields(state, ROBOT, attacker=PLAYER), "died", ROBOT)
    return tick(expression_world(), with_event(with_event(state, "damage", PLAYER), "taken", FAR_COIN))


@pytest.mark.parametrize(("index", "text"), list(enumerate(EXPECTED_VALUES)))
def test_an_expression_has_its_plain_value(index: int, text: str) -> None:
    assert evaluated_state().variables[f"v{index}"].item() == pytest.approx(EXPECTED_VALUES[text], abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "position", "touches"),
    [
        ("coin", (32, 55, 0), True),
        ("coin", (32, 56, 0), False),
        ("coin", (32, 32, 17), False),
        ("gate", (59, 160, 0), True),
        ("gate", (57, 160, 0), False),
        ("robot", (115, 96, 0), True),
        ("robot", (113, 96, 0), False),
    ],
)
def test_solid_bodies_touch_across_a_small_gap(kind: str, position: tuple[int, ...], touches: bool) -> None:
    state = tick(expression_world(), with_fields(state_at(expression_world()), PLAYER, position=position))
    assert state.variables[f"on_{kind}"] == float(touches)


def test_random_functions_have_the_stated_distributions() -> None:
    state = state_at(expression_world())
    draws = []
    for _ in range(1500):
        state = tick(expression_world(), state)
        draws.append([np.asarray(state.variables[name]) for name in ("share", "die", "again", "rare")])
    share, die, again, rare = np.array(draws).T
    assert np.quantile(share, [0, 0.25, 0.5, 1]) == pytest.approx([2, 2.5, 3, 4], abs=0.08)
    assert np.bincount(die.astype(int)) / 1500 == pytest.approx([0] + [1 / 6] * 6, abs=0.035)
    assert rare.mean() == pytest.approx(0.25, abs=0.04)
    assert max(abs(np.corrcoef(die, again)[0, 1]), abs(np.corrcoef(share[1:], share[:-1])[0, 1])) < 0.09


@functools.cache
def effect_world() -> jw.World:
    """Returns a world with a rule for each kind of effect. The nth of the first nine runs only at tick n."""
    gifts = ["give(player, stamina, 2, 10)", "give(player, health, 5, 50)", "give(self, worth, 9)"]
    rules: list[dict[str, Any]] = [
        {"each": "coin", "then": ["sum += self.x", "first = self.x", "reward(self.worth * half)", "self.worth *= 3"]},
        {"each": "robot", "other": "coin", "then": ["self.health -= other.worth", "other.worth = self.x"]},
        {"each": "coin", "other": "coin", "then": "sum += 1"},
        {"each": "coin", "then": gifts},
        {"each": "robot", "then": ["damage(player, 4)", "push(player, x=1, z=2)", "self.angle += 90"]},
        {"each": "coin", "then": ["nearest(robot).health -= 1", "nearest(robot).angle = self.x"]},
        {"each": ["gate", "coin"], "then": ["let far = self.x > 50", "remove(self)", "sum += far + count(coin)"]},
        {"then": "end()"},
        {"each": "coin", "then": "self.worth = uniform(0, 1)"},
    ]
    rules = [rule | {"when": f"tick == {index}"} for index, rule in enumerate(rules)]
    rules += [
        {"each": "coin", "when": "taken(self)", "then": "picked += self.x"},
        {"each": "robot", "when": "died(self)", "then": "reward(3, killer(self))"},
        {"once": True, "when": "tick >= 20", "then": "sum += 100"},
        {"once": True, "each": "robot", "other": "coin", "when": "tick >= 20", "then": "sum += other.x"},
        {"when": "tick == 30", "then": "first = sum"},
        {
            "each": "robot",
            "when": "hurt(self)",
            "after": "self.health / 10",
            "then": ["late += self.x + first", "self.health += 1"],
        },
    ]
    return make_world(rules, ("sum", "first", "picked", "late"))


def run_rule(index: int) -> jw.State:
    """Returns the state after the index-th rule of `effect_world` has run."""
    return tick(effect_world(), state_at(effect_world(), index))


def test_simultaneous_matches_add_up_and_the_first_assignment_wins() -> None:
    state = run_rule(0)
    assert (state.variables["sum"], state.variables["first"], state.reward[0]) == (128, 32, 2)
    assert state.entities.attributes["worth"].tolist() == [0, 0, 0, 0, 6, 6]


def test_pairs_act_on_both_sides_and_never_pair_an_entity_with_itself() -> None:
    entities = run_rule(1).entities
    assert entities.health[:GATE].tolist() == [100, 26, 26]
    assert entities.attributes["worth"][COIN:].tolist() == [160, 160]
    assert run_rule(2).variables["sum"] == 2


def test_give_stops_at_its_limit_and_takes_nothing_away() -> None:
    entities = run_rule(3).entities
    assert (entities.attributes["stamina"][0], entities.health[0], entities.attributes["worth"][COIN]) == (10, 100, 11)


def test_damage_push_and_turn() -> None:
    entities = run_rule(4).entities
    assert entities.attributes["hurt"].tolist() == [8, 0, 0]
    assert entities.velocity[PLAYER].tolist() == [2, 0, 4]
    assert np.degrees(entities.yaw[:COIN]) == pytest.approx([0, 90, 90, 0])


def test_effects_reach_an_entity_that_was_looked_up() -> None:
    entities = run_rule(5).entities
    assert entities.health[:GATE].tolist() == [100, 28, 30]
    assert np.degrees(entities.yaw[:GATE]) == pytest.approx([0, 32, 0])


def test_an_effect_sees_those_before_it() -> None:
    state = run_rule(6)
    assert state.entities.active.tolist() == [True] * 3 + [False] * 3
    assert state.variables["sum"] == 2


def test_end_terminates() -> None:
    assert run_rule(7).terminated and not run_rule(6).terminated


def test_a_world_that_has_ended_stays_as_it_is_whatever_its_rules_would_do() -> None:
    rules = [{"then": "spawn(coin)"}, {"each": "gate", "then": "remove(self)"}, {"then": "player.stamina += 1"}]
    world = make_world(rules, kinds={"coin": {"slots": 4}})
    state = world.reset(jax.random.key(0))
    stepped = world.step(state, jw.Action())
    assert stepped.next_id == state.next_id + 1 and not stepped.entities.active[GATE]
    ended = state.replace(truncated=jnp.array(True))
    chex.assert_trees_all_equal(world.step(ended, jw.Action()), ended)


def test_each_match_draws_its_own_random_numbers() -> None:
    assert len(set(run_rule(8).entities.attributes["worth"][COIN:].tolist())) == 2


def test_a_taken_item_still_matches_and_a_killer_is_paid_only_if_a_player() -> None:
    state = with_event(with_fields(state_at(effect_world(), 10), FAR_COIN, active=False), "taken", FAR_COIN)
    state = with_fields(with_fields(state, ROBOT, attacker=PLAYER), HIDDEN, attacker=ROBOT)
    state = tick(effect_world(), with_event(state, "died", ROBOT, HIDDEN))
    assert (state.variables["picked"], state.reward[0]) == (96, 3)


def test_once_is_once_for_each_entity_not_for_each_slot() -> None:
    state = tick(effect_world(), tick(effect_world(), state_at(effect_world(), 20)))
    assert state.variables["sum"] == 100 + 2 * 32
    assert tick(effect_world(), with_fields(state, ROBOT, id=99)).variables["sum"] == 100 + 3 * 32


def test_a_delay_keeps_the_entity_as_it_was_and_reads_variables_afresh() -> None:
    state = tick(effect_world(), with_event(state_at(effect_world(), 28), "damage", ROBOT, HIDDEN))
    state = with_fields(state, ROBOT, id=99, position=[0, 0, 0])
    late = []
    for _ in range(4):
        state = tick(effect_world(), state)
        late.append(state.variables["late"].item())
    first = 100 + 3 * 32  # the `once` rules, which also match the robot with the new id
    assert late == [0, 0, *[160 + 288 + 2 * first] * 2]
    assert state.entities.health[ROBOT:GATE].tolist() == [30, 31]


def test_a_full_queue_counts_what_it_drops() -> None:
    state = with_fields(state_at(effect_world(), 40), ROBOT, health=1000)
    for _ in range(20):
        state = tick(effect_world(), with_event(state, "damage", ROBOT))
    assert state.overflow == 4


def test_numbers_change_without_compiling_and_have_gradients() -> None:
    world = effect_world()
    state = state_at(world)
    chex.clear_trace_counter()
    tick_once = jax.jit(chex.assert_max_traces(lambda world: tick(world, state), n=1))
    assert tick_once(world.with_params({"rules/half": 1})).reward[0] == 4
    assert tick_once(world.with_params({"rules/half": 10})).reward[0] == 40
    assert tick_once(world.with_params({"rules/rule1/1": 5})).reward[0] == 0
    assert jax.grad(lambda half: tick(world.with_params({"rules/half": half}), state).reward[0])(0.5) == 4


def test_a_saved_world_keeps_its_rules_and_what_is_pending(tmp_path: Path) -> None:
    jw.save(
        tmp_path / "game",
        (effect_world(), tick(effect_world(), with_event(state_at(effect_world(), 28), "damage", ROBOT))),
    )
    world, state = jw.load(tmp_path / "game")
    assert world.stages["rules"].rules == effect_world().stages["rules"].rules
    assert tick(world, tick(world, tick(world, state))).variables["late"] == 160 + 164


@functools.cache
def spawn_world() -> jw.World:
    """Returns a world with a random spawn, a spawn with `retry` and a teleport."""
    rules = [
        {"when": "tick == 0", "then": "spawn(coin, count=many, worth=integer(1, 1000))"},
        {
            "each": "robot",
            "when": "died(self)",
            "then": ["remove(self)", "spawn(robot, x=where, y=96, angle=90, health=self.health + 4, retry=true)"],
        },
        {"each": "robot", "when": "died(self)", "then": "echoes += 1"},
        {"when": "tick == 2", "then": "teleport(player, x=where, y=96)"},
    ]
    return make_world(rules, ["echoes"], params={"many": 40, "where": 96}, kinds={"coin": {"slots": 40}})


def test_random_spawns_land_apart_from_walls_and_solid_bodies() -> None:
    state = tick(spawn_world(), state_at(spawn_world()))
    entities = jax.device_get(state.entities)
    spawned = slice(FAR_COIN + 1, None)
    x, y, z = entities.position[spawned].T
    assert entities.active.all() and len(set(entities.id)) == 46 and state.overflow == 0
    assert (z == 0).all() and (np.abs(y - 96) <= 88).all()
    assert ((np.abs(x - 96) <= 88) | (np.abs(x - 288) <= 24)).all() and x.min() < 64 and x.max() > 256
    gaps = np.abs(entities.position[spawned, None, :2] - entities.position[None, :COIN, :2]).max(axis=-1)
    assert (gaps >= 8 + np.array([16, 20, 20, 20])).all()
    assert len(set(entities.attributes["worth"][spawned])) > 30


def test_spawns_without_a_slot_are_counted() -> None:
    assert tick(spawn_world().with_params({"rules/many": 50}), state_at(spawn_world())).overflow == 10


def test_a_blocked_spawn_waits_for_its_place() -> None:
    world = spawn_world().with_params({"rules/where": 40})
    state = tick(world, with_event(with_fields(state_at(world, 10), HIDDEN, activity=Activity.DEATH), "died", HIDDEN))
    state = tick(world, state)
    assert not state.entities.active[HIDDEN]
    state = tick(world, with_fields(state, PLAYER, position=[96, 96, 0]))
    entities = jax.device_get(state.entities)
    assert entities.active[HIDDEN] and entities.position[HIDDEN].tolist() == [40, 96, 0]
    assert (entities.health[HIDDEN], entities.activity[HIDDEN]) == (34, Activity.IDLE)
    assert entities.yaw[HIDDEN] == pytest.approx(math.pi / 2)
    assert tick(world, with_fields(state, HIDDEN, active=False)).next_id == state.next_id


def test_a_spawned_entity_does_not_inherit_the_events_of_its_slot() -> None:
    state = tick(spawn_world(), with_event(state_at(spawn_world(), 10), "died", HIDDEN))
    assert state.entities.position[HIDDEN].tolist() == [96, 96, 0]
    assert state.variables["echoes"] == 0


@pytest.mark.parametrize(("where", "arrives"), [(288, True), (40, True), (224, False), (150, False), (-500, False)])
def test_a_teleport_needs_room(where: float, arrives: bool) -> None:
    world = spawn_world().with_params({"rules/where": where})
    state = tick(world, with_fields(state_at(world, 2), PLAYER, velocity=[1, 0, 0], yaw=1))
    placed = world.place(state, x=float(where if arrives else 32), y=96.0, yaw=1.0)
    assert state.entities.position[PLAYER].tolist() == placed.entities.position[PLAYER].tolist()
    assert state.entities.cell[PLAYER] == placed.entities.cell[PLAYER] or not arrives
    assert (state.entities.velocity[PLAYER, 0], state.entities.yaw[PLAYER], state.overflow) == (int(not arrives), 1, 0)


def test_initial_spawns_keep_apart_and_take_the_angle_of_their_place() -> None:
    spawns = [
        {"kind": "gate", "at": ["64 * 4.5", 32, 10], "set": {"health": 3}},
        {"kind": "coin", "tag": ["a", 7], "count": 3, "set": {"worth": "uniform(5, 6)"}},
        {"kind": "player", "tag": ["a", 7], "set": {"stamina": 1}},
    ]
    legend = {"a": {"tag": "a", "angle": 90}, "b": {"tag": 7, "angle": 90, "floor": 8}}
    world = make_world([], terrain={"grid": "aaabb\n.....", "legend": legend}, spawns=spawns, episode={"players": 2})
    states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), 200))
    entities = jax.device_get(states.entities)
    tagged = [0, 1, 3, 4, 5]
    assert entities.active.all() and not states.overflow.any()
    assert (entities.position[:, 2] == [288, 32, 10]).all() and (entities.health[:, 2] == 3).all()
    x, _, z = np.moveaxis(entities.position[:, tagged], -1, 0)
    assert (np.sort(x) == [32, 96, 160, 224, 288]).all() and (z == 8 * (x > 192)).all()
    assert np.bincount(x[:, 0].astype(int) // 64) == pytest.approx([40] * 5, abs=20)
    assert np.allclose(entities.yaw[:, tagged], math.pi / 2)
    assert (entities.attributes["stamina"] == 1).all() and (entities.attributes["worth"][:, 3:] // 1 == 5).all()


def test_the_stage_keeps_its_memory_under_whatever_name_it_has() -> None:
    world = make_world([{"once": True, "after": 1, "then": "score += 1"}], ["score"], episode={"combat": False})
    state = state_at(world)
    world = world.with_stage("again", world.stages["rules"])
    state = world.adopt(state)
    after = tick(world, tick(world, state, "again"), "again")
    assert after.variables["score"] == 1
    assert after.memory["again"]["rule1/done"].all()
    chex.assert_trees_all_equal(after.memory["rules"], state.memory["rules"])


def test_the_stage_declares_what_its_rules_read_and_do_not_write() -> None:
    assert effect_world().stages["rules"].reads == (
        "entities.attributes.attacker",
        "events.damage",
        "events.died",
        "events.taken",
    )
    world = make_world([{"when": "limit > player.stamina", "then": "score += score"}], ["limit", "score"])
    assert world.stages["rules"].reads == ("entities.attributes.stamina", "variables.limit")
    assert world.stages["rules"].writes == ("variables.score", "memory")


def test_the_stage_keeps_the_stage_contract() -> None:
    rules = [
        {"each": "coin", "when": "chance(0.2)", "after": 2, "then": ["remove(self)", "spawn(coin, worth=self.x)"]},
        {"each": "gate", "when": "sees(player, self) or every(5)", "then": "teleport(player, tag=pad)"},
        {"once": True, "then": "score += sqrt(player.speed) / distance(player, player)"},
    ]
    world = make_world(rules, ["score"], episode={"combat": False})
    for name in world.stages.keys() - {"rules"}:
        world = world.without_stage(name)
    assert jw.check_stage(world, "rules") is None
