"""The conformance check that any stage, written or learned, must pass."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxworld.backend.keys import is_key, without_key
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.checks import check_new_stage
from jaxworld.core.state import State
from jaxworld.core.step import call_stage, run_stages
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, listing, match_name, warn
from jaxworld.ops.masks import tree_where
from jaxworld.ops.trees import is_float, is_under, named_leaves
from jaxworld.validation import as_count

_EPISODES, _TICKS, _HOLD = 4, 24, 3  # the first episode is at rest; in the others an action lasts _HOLD ticks
_AXES = {"forward": 1.0, "strafe": 1.0, "turn": 1.0, "yaw": 0.3, "pitch": 0.1}  # the other fields are buttons
_ROUNDING = {"rtol": 1e-5, "atol": 1e-3}
_NEEDS_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class _Case(NamedTuple):
    """What a stage is given in one tick."""

    state: State
    action: Action
    label: str


@standard_promotion()
def check_stage(world: World, name: str) -> None:
    """Raises a JaxworldError, with the field and the cause, if the named stage breaks the stage contract.

    The stage must return a state like the one it got, change only what it declares, trace once, depend on nothing but
    its arguments, agree with itself under `vmap`, and have finite outputs and gradients. It is tried at rest and on
    the states that it meets in a few short episodes of random actions.
    """
    if not isinstance(world, World) or not isinstance(name, str):
        raise JaxworldValueError(
            'check_stage takes a world and the name of a stage, as in check_stage(world, "movement")'
        )
    name = match_name(name, world.stages, "stage")
    check_new_stage(name, world.stages[name])
    if hasattr(stage := world.stages[name], "slots"):
        as_count(stage.slots, f"the slots of stage {name!r}", least=0)
    # An accelerator's fast products round differently at each batch size.
    with jax.default_matmul_precision("highest"):
        first = _Case(world.reset(jax.random.key(0)), Action().for_players(world.seats), "")
        traced = _check_tracing(world, name, first)
        cases, program = _cases(world, name), traced.lower().compile()
        results = [_on_host(program(world, case.state, case.action)) for case in cases]
        _check_deterministic(world, name, traced, program, cases, results)
        for case, result in zip(cases, results, strict=True):
            _check_values(world, name, case, result)
        _check_vmap(world, name, cases, results)
        _check_gradients(world, name, cases)
    _warn_of_unseen_writes(world, name, first.state, traced.jaxpr.jaxpr)


def _fail(name: str, cause: str) -> NoReturn:
    raise JaxworldValueError(f"stage {name!r} {cause}")


@contextlib.contextmanager
def _blaming(name: str, failure: str) -> Iterator[None]:
    try:
        yield
    except JaxworldError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, _NEEDS_VALUE):
            failure = "branches in Python on a traced value; use jnp.where or jax.lax.cond"
        raise JaxworldValueError(f"stage {name!r} {failure}. {type(error).__name__}: {cause}") from error


def _runner(name: str) -> Callable[[World, State, Action], State]:
    """A new function each time, so that JAX has no trace of it cached."""
    return lambda world, state, action: call_stage(world, name, world.stages[name], state, action)


def _on_host(state: State) -> dict[str, np.ndarray]:
    return {field: np.asarray(without_key(leaf)) for field, leaf in named_leaves(state).items()}


def _check_tracing(world: World, name: str, case: _Case) -> Any:
    """All that shows without compiling. Returns the stage's trace."""
    run, traces = _runner(name), 0

    @jax.jit
    def counted(world: World, state: State, action: Action) -> State:
        nonlocal traces
        traces += 1
        return run(world, state, action)

    with _blaming(name, "fails under jit"):
        after = counted.eval_shape(world, case.state, case.action)
        for (field, old), new in zip(named_leaves(case.state).items(), jax.tree.leaves(after), strict=True):
            if jax.typeof(old).weak_type != new.weak_type:
                change = "returns a weak type" if new.weak_type else "is given a weak type and returns a strong one"
                _fail(name, f"{change} in {field}, so it would trace again. Create that array with a dtype.")
        counted.eval_shape(world, after, _actions(world.seats, 1, ticks=1)[0])
        if traces > 1:
            _fail(name, "traces again on every call. Its static fields must be hashable and equal to themselves.")
        return jax.jit(run).trace(world, case.state, case.action)


def _actions(players: int, episode: int, ticks: int = _TICKS) -> list[Action]:
    random, actions = np.random.default_rng(episode), []
    for _ in range(0, ticks, _HOLD):
        fields: dict[str, Any] = {field.name: np.ones(players) for field in dataclasses.fields(Action)}
        fields |= {field: random.uniform(-most, most, players) for field, most in _AXES.items()}
        fields["weapon"] = random.integers(1, 10, players)
        held = {field: value * (random.random(players) < 0.6) * (episode > 0) for field, value in fields.items()}
        actions += [Action(**held).for_players(players)] * _HOLD
    return actions


@jax.jit
def _watched_step(world: World, state: State, action: Action) -> tuple[State, dict[str, State]]:
    """Also returns every stage's input, events of this tick included, so one compilation serves all of them."""
    *given, after = run_stages(world, state.cleared(), jax.tree.map(lambda field: field[: world.players], action))
    after = tree_where(state.ended, state, after.replace(tick=state.tick + 1))
    return after, dict(zip(world.stage_order, given, strict=True))


def _cases(world: World, name: str) -> list[_Case]:
    cases = []
    for episode in range(_EPISODES):
        state = world.reset(jax.random.key(episode))
        start = _on_host(state)
        for tick, action in enumerate(_actions(world.seats, episode)):
            with _blaming(name, "cannot be checked, because the world's step fails"):
                state, given = _watched_step(world, state, action)
            # If this stage made the NaN, the tick before shows it.
            if spoiled := _spoiled(start, _on_host(given[name])):
                break
            label = f"at tick {tick} of random actions" if episode else f"at rest with a zero action (tick {tick})"
            cases.append(_Case(given[name], action, label))
    if not cases:
        _fail(name, f"cannot be checked, because an earlier stage puts NaN or infinity in {spoiled}")
    return cases


def _spoiled(before: dict[str, np.ndarray], after: dict[str, np.ndarray]) -> str:
    return listing(field for field, new in after.items() if np.any(np.isfinite(before[field]) & ~np.isfinite(new)))


def _changed(before: dict[str, np.ndarray], after: dict[str, np.ndarray], rows: Any = ...) -> list[str]:
    return [field for field, new in after.items() if not np.array_equal(before[field][rows], new[rows], equal_nan=True)]


def _check_deterministic(world: World, name: str, traced: Any, program: Any, cases: list[_Case], results: list) -> None:
    """Chance from Python is frozen into a trace, so a second trace is tried as well as a second run."""
    again = jax.jit(_runner(name)).trace(world, cases[0].state, cases[0].action).lower()
    if again.as_text() != traced.lower().as_text():
        program = again.compile()
    for case, result in zip(cases, results, strict=True):
        if changed := _changed(result, _on_host(program(world, case.state, case.action))):
            _fail(name, f"is not deterministic: two equal calls differ in {listing(changed)}. Draw only from its key.")


def _check_values(world: World, name: str, case: _Case, after: dict[str, np.ndarray]) -> None:
    stage, before = world.stages[name], _on_host(case.state)
    if undeclared := [field for field in _changed(before, after) if not is_under(field, tuple(stage.writes))]:
        _fail(name, f"changes {listing(undeclared)} {case.label}, but declares only writes = {stage.writes}")
    if hasattr(stage, "slots"):
        entities = {field: leaf for field, leaf in after.items() if is_under(field, ("entities",)) and leaf.ndim}
        if beyond := _changed(before, entities, slice(stage.slots, None)):
            _fail(name, f"changes {listing(beyond)} beyond the first slots {case.label}, but has slots = {stage.slots}")
    if spoiled := _spoiled(before, after):
        _fail(name, f"puts NaN or infinity in {spoiled} {case.label}")


def _check_vmap(world: World, name: str, cases: list[_Case], results: list[dict[str, np.ndarray]]) -> None:
    def stack(*leaves: Any) -> Any:
        if is_key(leaves[0]):
            return jax.random.wrap_key_data(
                stack(*map(jax.random.key_data, leaves)), impl=jax.random.key_impl(leaves[0])
            )
        return np.stack(leaves)  # on the host, since each shape would compile

    batch = jax.tree.map(stack, *((case.state, case.action) for case in cases))
    with _blaming(name, "fails under vmap"):
        batched = _on_host(jax.jit(jax.vmap(_runner(name), in_axes=(None, 0, 0)))(world, *batch))
    for field, found in batched.items():
        looped = np.stack([result[field] for result in results])
        same = np.isclose(found, looped, equal_nan=True, **_ROUNDING) if is_float(found) else found == looped
        if not same.all():
            index = tuple(np.argwhere(~same)[0])
            values = f"{found[index]} and {looped[index]}"
            _fail(name, f"differs between vmap and a loop in {field} {cases[index[0]].label}: {values}")


def _check_gradients(world: World, name: str, cases: list[_Case]) -> None:
    @jax.jit
    def finite(world: World, state: State, action: Action) -> dict[str, Bool[Array, ""]]:
        inputs = {"state": state, "action": action, "stage": world.stages[name]}
        leaves = named_leaves(inputs)

        def total(floats: dict[str, Array]) -> Array:
            given = jax.tree.unflatten(jax.tree.structure(inputs), (leaves | floats).values())
            after = call_stage(world, name, given["stage"], given["state"], given["action"])
            return sum((jnp.sum(leaf, dtype=float) for leaf in jax.tree.leaves(after) if is_float(leaf)), jnp.zeros(()))

        gradients = jax.grad(total)({field: leaf for field, leaf in leaves.items() if is_float(leaf)})
        return {field: jnp.isfinite(gradient).all() for field, gradient in gradients.items()}

    for case in cases:
        with _blaming(name, "cannot be differentiated; run searches under jax.lax.stop_gradient"):
            verdicts = finite(world, case.state, case.action)
        if broken := listing(field for field, good in verdicts.items() if not good):
            remedy = "Guard the inputs of sqrt, atan2 and division: masking their outputs is not enough."
            _fail(name, f"has a gradient that is not finite with respect to {broken} {case.label}. {remedy}")


def _warn_of_unseen_writes(world: World, name: str, state: State, jaxpr: Any) -> None:
    """Only a warning: a field that is handed through is certainly unwritten, but a computed one may be too."""
    fields = list(named_leaves(state))
    inputs = [None] * len(jax.tree.leaves(world)) + fields
    sources = _sources(jaxpr, inputs + [None] * (len(jaxpr.invars) - len(inputs)))
    computed = [field for field, source in zip(fields, sources, strict=True) if source != field]
    if doubtful := listing(field for field in computed if not is_under(field, tuple(world.stages[name].writes))):
        warn(
            f"stage {name!r} computes {doubtful} anew, outside its `writes`. No change showed in the states that "
            "were tried. Declare what can change, and pass the rest through."
        )


def _sources(jaxpr: Any, inputs: list[str | None]) -> list[str | None]:
    """For each output, the named input that it certainly equals, if any. JAX itself hands these round loops."""
    known = dict(zip(map(id, jaxpr.invars), inputs, strict=True))
    for equation in jaxpr.eqns:
        given = [known.get(id(variable)) for variable in equation.invars]
        match equation.primitive.name:
            case "jit":
                choices = [_sources(equation.params["jaxpr"].jaxpr, given)]
            case "cond":
                choices = [_sources(branch.jaxpr, given[1:]) for branch in equation.params["branches"]]
            case "select_n":
                choices = [[source] for source in given[1:]]
            case _:
                continue
        for variable, *options in zip(equation.outvars, *choices, strict=True):
            known[id(variable)] = options[0] if len(set(options)) == 1 else None
    return [known.get(id(variable)) for variable in jaxpr.outvars]
