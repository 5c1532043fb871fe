"""`check_stage`: the conformance test that every stage, rule-based or learned, must pass."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxworld.backend import use_backend
from jaxworld.backend.keys import is_key, unwrap_key
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import OPTIONAL_FIELDS, Action
from jaxworld.core.stage import check_declarations, declared_events
from jaxworld.core.state import State
from jaxworld.core.step import call_stage, report_stage_errors, run_stages
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names, match_name, warn
from jaxworld.ops.masks import tree_where
from jaxworld.ops.trees import is_float, is_under, named_leaves
from jaxworld.validation import as_count

_EPISODES = 4  # the first has zero actions, and the others random ones
_EPISODE_TICKS = 24
_ACTION_REPEAT = 3
_ACTION_DENSITY = 0.6  # the probability that a field of a random action is not zero
# The largest magnitude of each continuous field of a random action. The other fields are buttons.
_AXIS_LIMITS = {"forward": 1.0, "strafe": 1.0, "turn": 1.0, "yaw": 0.3, "pitch": 0.1}
_VMAP_TOLERANCE = {"rtol": 1e-5, "atol": 1e-3}
_COVERED_BY_READS = ("entities.attributes", "events", "variables")

_HostState = dict[str, np.ndarray]  # a state's leaves by path, as NumPy arrays


class _Case(NamedTuple):
    """The input of a stage in one tick."""

    state: State
    action: Action
    label: str  # says in a message when this was


@standard_promotion()
def check_stage(world: World, name: str) -> None:
    """Tests that a stage follows the stage contract.

    The stage is run at rest and on the states that it meets in a few short episodes of random actions. It must:

    - return a state with the same structure, shapes and dtypes;
    - change only what it declares in `writes`, and only within its `slots`;
    - use no attribute, event or variable besides those in `reads` and `writes`, if it declares `reads`;
    - use a declared event only if it, or a stage before it, writes that event;
    - trace only once, and depend on nothing but its arguments;
    - give the same results under `vmap` as in a loop;
    - have finite outputs and finite gradients.

    Args:
        world: A world that has the stage, such as the result of `world.with_stage(name, stage)`.
        name: The stage's name in `world.stages`.

    Raises:
        JaxworldValueError: If the stage breaks the contract. The message names the field and the cause.

    Warns:
        JaxworldWarning: If the stage recomputes a field outside its `writes`, although no change was observed.
    """
    if not isinstance(world, World) or not isinstance(name, str):
        raise JaxworldValueError(
            'check_stage takes a world and the name of a stage, as in check_stage(world, "movement")'
        )
    name = match_name(name, world.stages, "stage")
    stage = world.stages[name]
    check_declarations(world, name, stage)
    if hasattr(stage, "slots"):
        as_count(stage.slots, f"the slots of stage {name!r}", least=0)

    # An accelerator's fast matrix products round differently at each batch size.
    with jax.default_matmul_precision("highest"):
        initial_state = world.reset(jax.random.key(0))
        traced = _check_tracing(world, name, initial_state)
        check_reads(world, name, initial_state)

        cases = _collect_cases(world, name)
        lowered = traced.lower()
        program = lowered.compile()
        results = [_to_host(program(world, case.state, case.action)) for case in cases]
        _check_deterministic(world, name, lowered, program, cases, results)
        for case, result in zip(cases, results, strict=True):
            _check_values(world, name, case, result)
        _check_vmap(world, name, cases, results)
        _check_gradients(world, name, cases)
    _warn_of_recomputed_fields(world, name, initial_state, traced.jaxpr.jaxpr)


def _fail(name: str, cause: str) -> NoReturn:
    raise JaxworldValueError(f"stage {name!r} {cause}")


def _stage_function(name: str, on_trace: Callable[[], None] = lambda: None) -> Callable[[World, State, Action], State]:
    """Returns a new function that calls the stage, so that JAX has no trace of it cached."""

    def run_stage(world: World, state: State, action: Action) -> State:
        on_trace()
        return call_stage(world, name, world.stages[name], state, action)

    return run_stage


def _to_host(state: State) -> _HostState:
    return {path: np.asarray(unwrap_key(leaf)) for path, leaf in named_leaves(state).items()}


# Checks that only trace the stage


def _check_tracing(world: World, name: str, state: State) -> Any:
    """Checks that the stage traces, and only once. Returns its trace."""
    trace_count = 0

    def count_trace() -> None:
        nonlocal trace_count
        trace_count += 1

    run = jax.jit(_stage_function(name, on_trace=count_trace))
    zero_action = Action().for_players(world.seats)
    with report_stage_errors(name, "fails under jit"):
        result = run.eval_shape(world, state, zero_action)
        for (path, old), new in zip(named_leaves(state).items(), jax.tree.leaves(result), strict=True):
            if jax.typeof(old).weak_type != new.weak_type:
                change = "returns a weak type" if new.weak_type else "is given a weak type and returns a strong one"
                _fail(name, f"{change} in {path}, so it would trace again. Create that array with a dtype.")
        run.eval_shape(world, result, _random_actions(world.seats, episode=1, ticks=1)[0])
        if trace_count > 1:
            _fail(name, "traces again on every call. Its static fields must be hashable and equal to themselves.")
        return run.trace(world, state, zero_action)


def check_reads(world: World, name: str, state: State) -> None:
    """Raises if a stage uses something that its `reads` leaves out, or a declared event that is still zero.

    A field is used if, in the stage's jaxpr, one of the fields in `writes` depends on it. Nothing is compiled, and
    `state` may hold only shapes.
    """
    stage = world.stages[name]
    unwritten = _unwritten_events(world, name)
    if not hasattr(stage, "reads") and not unwritten:
        return
    action = jax.eval_shape(lambda: Action().for_players(world.seats))
    # A kernel, such as that of `world.render`, would seem to use every field that it is passed.
    with use_backend("xla"):
        jaxpr = jax.jit(_stage_function(name)).trace(world, state, action).jaxpr.jaxpr

    paths = list(named_leaves(state))
    is_used = _live_inputs(jaxpr, [is_under(path, tuple(stage.writes)) for path in paths])
    first_input = len(jax.tree.leaves(world))
    used = [path for index, path in enumerate(paths, first_input) if is_used[index]]
    if too_early := [path for path in used if path in unwritten]:
        _fail(
            name,
            f"uses {join_names(too_early)}, which no stage before it has in `writes`. An event is zero when a tick "
            "begins, so add this stage after the one that writes it.",
        )
    if not hasattr(stage, "reads"):
        return
    declared = (*stage.reads, *stage.writes)
    undeclared = [path for path in used if is_under(path, _COVERED_BY_READS) and not is_under(path, declared)]
    if undeclared:
        _fail(name, f"uses {join_names(undeclared)}, but declares only reads = {stage.reads}")


def _unwritten_events(world: World, name: str) -> list[str]:
    """Returns the paths of the declared events that neither a stage nor any before it writes."""
    so_far = world.stage_order[: world.stage_order.index(name) + 1]
    written = tuple(path for stage in so_far for path in world.stages[stage].writes)
    paths = [f"events.{event}" for event in declared_events(world.stages)]
    return [path for path in paths if not is_under(path, written)]


def _live_inputs(jaxpr: Any, live_outputs: list[bool]) -> list[bool]:
    """Returns which inputs the given outputs depend on. JAX's own dead code elimination skips while loops."""
    live = {id(variable) for variable in itertools.compress(jaxpr.outvars, live_outputs)}
    for equation in reversed(jaxpr.eqns):
        live_results = [id(variable) in live for variable in equation.outvars]
        if any(live_results):
            live.update(map(id, itertools.compress(equation.invars, _live_operands(equation, live_results))))
    return [id(variable) in live for variable in jaxpr.invars]


def _live_operands(equation: Any, live_results: list[bool]) -> list[bool]:
    """Returns which operands the given results depend on. All results of a loop count as live."""
    params = equation.params
    all_results = [True] * len(live_results)
    match equation.primitive.name:
        case "jit":
            return _live_inputs(params["jaxpr"].jaxpr, live_results)
        case "cond":
            branches = [_live_inputs(branch.jaxpr, live_results) for branch in params["branches"]]
            return [True, *map(any, zip(*branches, strict=True))]
        case "while":
            test_constants = _live_inputs(params["cond_jaxpr"].jaxpr, [True])[: params["cond_nconsts"]]
            body_constants = _live_inputs(params["body_jaxpr"].jaxpr, all_results)[: params["body_nconsts"]]
            return test_constants + body_constants + all_results
        case "scan":
            return _live_inputs(params["jaxpr"].jaxpr, all_results)
    return [True] * len(equation.invars)


def _warn_of_recomputed_fields(world: World, name: str, state: State, jaxpr: Any) -> None:
    """Warns of fields outside `writes` that are not passed through. They may still be unchanged, so it is no error."""
    paths = list(named_leaves(state))
    input_paths = [None] * len(jax.tree.leaves(world)) + paths
    input_paths += [None] * (len(jaxpr.invars) - len(input_paths))
    sources = _forwarded_inputs(jaxpr, input_paths)
    recomputed = [path for path, source in zip(paths, sources, strict=True) if source != path]
    undeclared = [path for path in recomputed if not is_under(path, tuple(world.stages[name].writes))]
    if undeclared:
        warn(
            f"stage {name!r} computes {join_names(undeclared)} anew, outside its `writes`. "
            "No change showed in the states "
            "that were tried. Declare what can change, and pass the rest through."
        )


def _forwarded_inputs(jaxpr: Any, input_paths: list[str | None]) -> list[str | None]:
    """Returns for each output the path of the input that it certainly equals, or None.

    Loops need no case here, because JAX itself forwards an unchanged carry around them.
    """
    path_by_variable = dict(zip(map(id, jaxpr.invars), input_paths, strict=True))
    for equation in jaxpr.eqns:
        operands = [path_by_variable.get(id(variable)) for variable in equation.invars]
        match equation.primitive.name:
            case "jit":
                branches = [_forwarded_inputs(equation.params["jaxpr"].jaxpr, operands)]
            case "cond":
                branches = [_forwarded_inputs(branch.jaxpr, operands[1:]) for branch in equation.params["branches"]]
            case "select_n":
                branches = [[operand] for operand in operands[1:]]
            case _:
                continue
        for variable, *sources in zip(equation.outvars, *branches, strict=True):
            path_by_variable[id(variable)] = sources[0] if len(set(sources)) == 1 else None
    return [path_by_variable.get(id(variable)) for variable in jaxpr.outvars]


# The states on which the stage is run


def _random_actions(players: int, episode: int, ticks: int = _EPISODE_TICKS) -> list[Action]:
    """Returns one action per tick. Those of episode 0 are all zero."""
    rng = np.random.default_rng(episode)
    actions = []
    for _ in range(0, ticks, _ACTION_REPEAT):
        names = [field.name for field in dataclasses.fields(Action) if field.name not in OPTIONAL_FIELDS]
        fields: dict[str, Any] = {name: np.ones(players) for name in names}
        for axis, limit in _AXIS_LIMITS.items():
            fields[axis] = rng.uniform(-limit, limit, players)
        fields["weapon"] = rng.integers(1, 10, players)
        for field, value in fields.items():
            is_held = (rng.random(players) < _ACTION_DENSITY) & (episode > 0)
            fields[field] = value * is_held
        actions += [Action(**fields).for_players(players)] * _ACTION_REPEAT
    return actions


@jax.jit
def _step_with_stage_inputs(world: World, state: State, action: Action) -> tuple[State, dict[str, State]]:
    """Runs one tick, and also returns the input of every stage, so that one compilation serves them all."""
    player_action = jax.tree.map(lambda field: field[: world.players], action)
    *stage_inputs, result = run_stages(world, state.cleared(), player_action)
    result = tree_where(state.ended, state, result.replace(tick=state.tick + 1))
    return result, dict(zip(world.stage_order, stage_inputs, strict=True))


def _collect_cases(world: World, name: str) -> list[_Case]:
    cases = []
    for episode in range(_EPISODES):
        state = world.reset(jax.random.key(episode))
        initial = _to_host(state)
        for tick, action in enumerate(_random_actions(world.seats, episode)):
            with report_stage_errors(name, "cannot be checked, because the world's step fails"):
                state, stage_inputs = _step_with_stage_inputs(world, state, action)
            non_finite = _newly_non_finite(initial, _to_host(stage_inputs[name]))
            if non_finite:
                break  # If this stage made the NaN, the previous case shows it.
            label = f"at tick {tick} of random actions" if episode else f"at rest with a zero action (tick {tick})"
            cases.append(_Case(stage_inputs[name], action, label))
    if not cases:
        _fail(name, f"cannot be checked, because an earlier stage puts NaN or infinity in {join_names(non_finite)}")
    return cases


def _newly_non_finite(before: _HostState, after: _HostState) -> list[str]:
    return [path for path, new in after.items() if np.any(np.isfinite(before[path]) & ~np.isfinite(new))]


def _changed_paths(before: _HostState, after: _HostState, rows: Any = ...) -> list[str]:
    return [path for path, new in after.items() if not np.array_equal(before[path][rows], new[rows], equal_nan=True)]


# Checks that run the stage


def _check_deterministic(
    world: World, name: str, lowered: Any, program: Any, cases: list[_Case], results: list[_HostState]
) -> None:
    """Runs the cases again. Randomness from Python is frozen into a trace, so the stage is also traced again."""

    lowered_again = jax.jit(_stage_function(name)).lower(world, cases[0].state, cases[0].action)
    if lowered_again.as_text() != lowered.as_text():
        program = lowered_again.compile()
    for case, result in zip(cases, results, strict=True):
        changed = _changed_paths(result, _to_host(program(world, case.state, case.action)))
        if changed:
            _fail(
                name, f"is not deterministic: two equal calls differ in {join_names(changed)}. Draw only from its key."
            )


def _check_values(world: World, name: str, case: _Case, after: _HostState) -> None:
    stage = world.stages[name]
    before = _to_host(case.state)
    undeclared = [path for path in _changed_paths(before, after) if not is_under(path, tuple(stage.writes))]
    if undeclared:
        _fail(name, f"changes {join_names(undeclared)} {case.label}, but declares only writes = {stage.writes}")
    if hasattr(stage, "slots"):
        entities = {path: leaf for path, leaf in after.items() if is_under(path, ("entities",)) and leaf.ndim}
        beyond = _changed_paths(before, entities, slice(stage.slots, None))
        if beyond:
            _fail(
                name, f"changes {join_names(beyond)} beyond the first slots {case.label}, but has slots = {stage.slots}"
            )
    non_finite = _newly_non_finite(before, after)
    if non_finite:
        _fail(name, f"puts NaN or infinity in {join_names(non_finite)} {case.label}")


def _stack_on_host(*leaves: Any) -> Any:
    """Stacks with NumPy, because `jnp.stack` would compile once for each shape."""
    if not is_key(leaves[0]):
        return np.stack(leaves)
    key_data: Any = np.stack([jax.random.key_data(key) for key in leaves])
    return jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(leaves[0]))


def _check_vmap(world: World, name: str, cases: list[_Case], results: list[_HostState]) -> None:
    states, actions = jax.tree.map(_stack_on_host, *((case.state, case.action) for case in cases))
    with report_stage_errors(name, "fails under vmap"):
        run_batch = jax.jit(jax.vmap(_stage_function(name), in_axes=(None, 0, 0)))
        batch_result = _to_host(run_batch(world, states, actions))
    for path, batched in batch_result.items():
        looped = np.stack([result[path] for result in results])
        if is_float(batched):
            agrees = np.isclose(batched, looped, equal_nan=True, **_VMAP_TOLERANCE)
        else:
            agrees = batched == looped
        if not agrees.all():
            index = tuple(np.argwhere(~agrees)[0])
            values = f"{batched[index]} and {looped[index]}"
            _fail(name, f"differs between vmap and a loop in {path} {cases[index[0]].label}: {values}")


def _check_gradients(world: World, name: str, cases: list[_Case]) -> None:
    @jax.jit
    def gradients_are_finite(world: World, state: State, action: Action) -> dict[str, Bool[Array, ""]]:
        inputs = {"state": state, "action": action, "stage": world.stages[name]}
        leaves = named_leaves(inputs)

        def sum_of_outputs(float_leaves: dict[str, Array]) -> Array:
            arguments = jax.tree.unflatten(jax.tree.structure(inputs), (leaves | float_leaves).values())
            result = call_stage(world, name, arguments["stage"], arguments["state"], arguments["action"])
            sums = [jnp.sum(leaf, dtype=float) for leaf in jax.tree.leaves(result) if is_float(leaf)]
            return sum(sums, jnp.zeros(()))

        gradients = jax.grad(sum_of_outputs)({path: leaf for path, leaf in leaves.items() if is_float(leaf)})
        return {path: jnp.isfinite(gradient).all() for path, gradient in gradients.items()}

    for case in cases:
        with report_stage_errors(name, "cannot be differentiated; run searches under jax.lax.stop_gradient"):
            is_finite = gradients_are_finite(world, case.state, case.action)
        broken = join_names(path for path in is_finite if not is_finite[path])
        if broken:
            remedy = "Guard the inputs of sqrt, atan2 and division: masking their outputs is not enough."
            _fail(name, f"has a gradient that is not finite with respect to {broken} {case.label}. {remedy}")
