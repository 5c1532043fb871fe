"""The stage in which monsters wake, chase and attack."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import HEIGHT, Attribute, by_name, paths
from jaxworld.core.kinds import Activity, Pool, clip_index
from jaxworld.core.protocols import MAX_SPEED, STOPS_MONSTERS
from jaxworld.core.state import Entities, State
from jaxworld.core.step import with_floor_gradient
from jaxworld.core.world import World
from jaxworld.ops.angles import cos_sin, vector_angle, wrap_angle
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import select_first, tree_where
from jaxworld.ops.numerics import clip
from jaxworld.ops.random import HashRng
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import ATTACKED, GRAVITY, REACTION_TIME, SPEED, TARGET, TID
from jaxworld.stages.clips import Clip, Cue
from jaxworld.stages.collision import body_height, has_line_of_sight
from jaxworld.stages.combat.attacks import Attacks, inflict, moves_actors, slope_to
from jaxworld.stages.context import BuildContext
from jaxworld.stages.monsters.charging import CHARGING
from jaxworld.stages.monsters.goals import (
    GOAL,
    HATE_ATTRIBUTES,
    HATED,
    HUNTS_PLAYERS,
    KEEPS_ROUTE,
    NOTICE_BEHIND_RANGE,
    PATROL_ATTRIBUTES,
    Goals,
    find_goals,
    find_hated,
)
from jaxworld.stages.monsters.steering import (
    COMPASS,
    EAST,
    HEADINGS,
    NO_HEADING,
    HeadingPreference,
    find_steps,
    find_turns,
)
from jaxworld.stages.player.pickups import INVISIBILITY
from jaxworld.stages.surrogates import add_soft_hits

HEADING = Attribute("heading", Pool.ACTORS, "eighths of a turn from +x, or NO_HEADING", initial=NO_HEADING)
MOVE_COUNT = Attribute("strides", Pool.ACTORS, "strides until it chooses a new heading")
TARGET_LOCK = Attribute("focus", Pool.ACTORS, "strides until another attacker can become its target")
JUST_HIT = Attribute("provoked", Pool.ACTORS, "1 if it flinched, and will shoot back at the next opportunity")
JUST_ATTACKED = Attribute("spent", Pool.ACTORS, "1 if it shot at its last stride")
DEAF = Attribute("deaf", Pool.ACTORS, "1 if a noise wakes it only when it also has a line of sight")

_MELEE_RANGE = 44.0  # units beyond the target's radius
_GOAL_RANGE = 52.0  # units within which a patrol point is reached
_POINT_BLANK_RANGE = 64.0  # units within which a monster never hesitates to shoot
_NO_MELEE_EXTRA_RANGE = 128.0  # added to that for a monster without a melee attack
_HESITATION_RANGE = 256  # units over which the probability of not shooting would grow from 0 to 1
_MAX_INVISIBILITY_ERROR = np.pi / 4  # radians by which it misjudges the bearing of an invisible player
_MAX_MOVE_COUNT = 16  # strides
_FLOAT_SPEED = 4.0  # units per tick
_FLOAT_RANGE_RATIO = 3.0  # it changes height for a target that is closer than this many times the difference in height
_FRICTION = 0.90625  # the fraction of horizontal velocity left after a tick
_STOP_SPEED = 0.0625  # units per tick
_GRAVITY = 1.0  # units per tick squared


class Aggression(NamedTuple):
    """How readily each kind shoots. Its ranges are measured from the end of the point-blank range."""

    boldness: Float[Array, " kinds"]  # divides the distance that makes it hesitate
    reluctance: Float[Array, " kinds"]  # the largest probability of hesitating
    persistence: Float[Array, " kinds"]  # the probability of refiring at a target that is out of sight
    nearest: Float[Array, " kinds"]  # units; the minimum range, or 0 for none
    farthest: Float[Array, " kinds"]  # units; the maximum range


class _Enemy(NamedTuple):
    """For each actor, its living target or else the nearest living player."""

    slot: Int[Array, " actors"]
    is_alive: Bool[Array, " actors"]  # False also for a player whom it overlooks because it hates others
    is_target: Bool[Array, " actors"]  # the actor already hunts it
    offset: Float[Array, "actors 2"]  # units, from the actor to the enemy
    distance: Float[Array, " actors"]
    is_close: Bool[Array, " actors"]  # it is within melee range, ignoring walls
    melee_margin: Float[Array, " actors"]  # units by which it is inside that range


class _Perception(NamedTuple):
    """What each actor knows of its enemy in this tick."""

    sees: Bool[Array, " actors"]  # it has a line of sight; False where no decision depends on that
    notices: Bool[Array, " actors"]  # it hears or sees enough to wake up
    can_melee: Bool[Array, " actors"]  # a melee attack would hit


class _Decision(NamedTuple):
    """Which transitions of the state machine each actor takes in this tick."""

    wakes: Bool[Array, " actors"]
    resumes: Bool[Array, " actors"]  # it starts its move clip, after waking or at the end of another clip
    strides: Bool[Array, " actors"]  # it makes the choice at a stride
    has_target: Bool[Array, " actors"]
    gives_up: Bool[Array, " actors"]  # it has nowhere to go, and becomes idle
    recovers: Bool[Array, " actors"]  # it shot at its last stride, so it does not attack at this one
    melees: Bool[Array, " actors"]
    considers_shot: Bool[Array, " actors"]
    shoots: Bool[Array, " actors"]
    steps: Bool[Array, " actors"]
    reaction_time: Float[Array, " actors"]  # what is left after this tick


class _Course(NamedTuple):
    """Where each actor is heading: for its enemy, or for a patrol point."""

    offset: Float[Array, "actors 2"]  # units
    distance: Float[Array, " actors"]
    z: Float[Array, " actors"]  # of the enemy's feet, or of the point


# A monster follows Doom's state machine. Its state is its activity, and it acts only at the cues in that activity's
# clip:
#
#   State           Cue      Condition                           Result
#   IDLE            LOOK     it hears a shot or sees a player    MOVE, with that player as its target
#   MOVE            STRIDE   no target, and no player in sight   IDLE
#                            it shot at its last stride          a step, in a new direction
#                            the target is within melee range    MELEE
#                            it sees the target and dares        RANGED
#                            otherwise                           a step
#   MELEE, RANGED   FACE                                         it turns to the target
#                   ATTACK                                       it turns to the target and attacks
#                   AGAIN    the target is dead or out of reach  MOVE
#   any clip        END                                          MOVE
#
# A monster that enters MOVE takes its first stride in the same tick. The damage stage sets PAIN, DEATH and GIB, and
# the resurrection stage sets HEAL and RISE.
#
# `goals.py` adds two things. A monster that hates a TID looks for those actors instead of the players. One that has a
# goal wakes by itself, and steps towards that patrol point where it would otherwise become IDLE.


class Behaviour(struct.PyTreeNode):
    """Runs the state machine above for every monster, and moves all actors that are not players."""

    cues: Int[Array, " rows"]  # the Cue at each row of the kinds' clips
    volleys: Int[Array, " rows"]  # how many attack cues come earlier in the same clip
    speed: Float[Array, " kinds"] | None  # units per stride; None if each monster has the property `speed`
    hunts: Bool[Array, " kinds"]
    hover: Float[Array, " kinds"] | None  # units that it can rise or sink per stride; 0 if it does not float
    pauses: Bool[Array, " kinds"] | None  # its move clip does not begin with a stride
    temper: Aggression
    closes_in: Bool[Array, " kinds"]  # it has a melee clip
    mixes: Bool[Array, " kinds"]  # one clip serves both attacks, and the distance decides between them
    melee: Attacks
    ranged: Attacks
    eager: bool = struct.field(pytree_node=False)  # monsters may shoot at any stride, not only when MOVE_COUNT is 0
    walks: bool = struct.field(pytree_node=False)  # some kind walks; otherwise no actor is moved at all
    actors: int = struct.field(pytree_node=False)  # the number of slots of players and actors
    slots: int = struct.field(pytree_node=False)
    takes_off: bool = struct.field(pytree_node=False, default=True)  # what floats can rise from the floor

    tunable = ("speed", "melee/damage", "ranged/damage", "ranged/spread", "ranged/speed")
    adds = (TARGET, HEADING, MOVE_COUNT, REACTION_TIME, TARGET_LOCK, JUST_HIT, JUST_ATTACKED, DEAF)

    @property
    def reads(self) -> tuple[str, ...]:
        """The attributes and events of other stages that this one uses."""
        properties = (SPEED, HEIGHT, GRAVITY, TID, *HATE_ATTRIBUTES, *PATROL_ATTRIBUTES)
        return paths(INVISIBILITY, CHARGING, *properties, *self.ranged.reads)

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        fields = ("position", "velocity", "cell", "floor", "yaw", "activity", "since")
        return paths(*(f"entities.{name}" for name in fields), *self.adds, ATTACKED, GOAL, *self.ranged.writes)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if the world has monsters."""
        if not context.has_monsters:
            return None
        table = context.kind_table
        kinds = table.kinds.values()
        context.set_initial(REACTION_TIME, 0 if table.is_nightmare else table.column("reaction"))
        # A world that runs ACS has two quirks of ViZDoom. What floats never rises from the floor. And a new monster is
        # heading east, so it walks away from a target that is due west rather than turn around.
        has_quirks = context.simulates_start
        if has_quirks:
            context.set_initial(HEADING, EAST)

        hunts = table.column("hunts", bool)
        move_clips = table.clips_for(Activity.MOVE)
        ticks_per_stride = np.array([len(move.rows) / max(move.count_cues(Cue.STRIDE), 1) for move in move_clips])
        hover = _FLOAT_SPEED * ticks_per_stride * table.column("floats", bool) * hunts
        pauses = hunts & [move.rows[0].cue != Cue.STRIDE for move in move_clips]
        min_range, max_range = table.column("shoots_within").T
        aggression = from_numpy(Aggression)(
            table.column("boldness"), table.column("reluctance"), table.column("persistence"), min_range, max_range
        )
        ranged = Attacks.from_specs(context, [kind.ranged if kind.hunts else None for kind in kinds])
        return from_numpy(cls)(
            cues=np.array([row.cue for animation in table.clips for row in animation.rows]),
            volleys=np.concatenate([_count_earlier_attacks(animation) for animation in table.clips]),
            speed=None if context.has(SPEED) else table.monster_speeds,
            hunts=hunts,
            hover=hover if hover.any() else None,
            pauses=pauses if pauses.any() else None,
            temper=aggression,
            closes_in=np.array([kind.melee is not None and kind.clips.get("melee") != "" for kind in kinds]),
            mixes=np.array([kind.clips.get("melee") in (None, "", kind.clips.get("ranged")) for kind in kinds]),
            melee=Attacks.from_specs(context, [kind.melee for kind in kinds]),
            ranged=ranged,
            eager=table.is_nightmare,
            walks=moves_actors(context),
            actors=context.pool_end(Pool.ACTORS),
            slots=context.pool_end(ranged.last_pool),
            takes_off=not has_quirks,
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        rng = HashRng.from_key(key)
        actors = state.entities.head(self.actors)
        row = world.kinds.clips.row(clip_index(actors.kind, actors.activity), state.tick - actors.since)
        is_monster = take(self.hunts, actors.kind) & (jnp.arange(self.actors) >= world.seats)
        is_alive = actors.active & (actors.activity < Activity.DEATH)
        cue = jnp.where(is_monster & is_alive, take(self.cues, row), Cue.NONE)

        if HATED.is_in(actors):
            state = _look_for_hated(world, state, actors, cue)
            actors = state.entities.head(self.actors)
        enemy = _find_enemy(world, actors)
        perception = self._perceive(world, state, actors, cue, enemy)
        decision = self._decide(rng, actors, cue, enemy, perception)
        course = _Course(enemy.offset, enemy.distance, take(actors.position[:, 2] + actors.velocity[:, 2], enemy.slot))
        if GOAL.is_in(actors):
            goals = find_goals(world, state, cue != Cue.NONE)
            decision, course, arrives = self._patrol(world, state, cue, decision, course, goals)
        state = self._apply_decision(world, state, rng, cue, enemy, decision)
        if GOAL.is_in(actors):
            state = _arrive(world, state, arrives, decision.has_target, goals)
        state = self._move(world, state, rng, course, decision)
        return self._attack(world, state, rng, actors, cue, row, enemy, perception)

    def _may_shoot(self, actors: Entities) -> Bool[Array, " actors"]:
        """Returns which actors have finished their run in one direction, or need not."""
        return (MOVE_COUNT.read(actors) == 0) | self.eager

    def _perceive(
        self, world: World, state: State, actors: Entities, cue: Int[Array, " actors"], enemy: _Enemy
    ) -> _Perception:
        """Hears and looks. A line of sight is costly, so it is traced only where a decision depends on it."""
        is_alerted = world.terrain.is_alert(state.terrain, actors.cell)
        if HATED.is_in(actors):
            is_alerted &= HATED.read(actors) == 0
        hears = is_alerted & (DEAF.read(actors) == 0)
        cos, sin = cos_sin(actors.yaw)
        is_ahead = enemy.offset[:, 0] * cos + enemy.offset[:, 1] * sin >= 0
        is_in_view = is_ahead | (enemy.distance <= NOTICE_BEHIND_RANGE) | is_alerted
        if GOAL.is_in(actors):  # one that sets out looks all round, as at any stride
            is_in_view |= _is_due_to_set_out(world, state, actors)

        could_shoot = (take(self.ranged.dice, actors.kind) > 0) & (self._may_shoot(actors) | (cue != Cue.STRIDE))
        makes_decision = (cue != Cue.NONE) & (cue != Cue.FACE)
        needs_sight = makes_decision & (enemy.is_close | could_shoot | ~enemy.is_target)
        needs_sight = jnp.where(cue == Cue.LOOK, hears | is_in_view, needs_sight)
        sees = has_line_of_sight(world, state, jnp.arange(self.actors), enemy.slot, needs_sight & enemy.is_alive)
        notices = enemy.is_alive & (hears | (is_in_view & sees))
        if HATED.is_in(actors):
            notices |= enemy.is_target & (HATED.read(actors) != 0)
        return _Perception(
            sees=sees,
            notices=notices,
            can_melee=sees & enemy.is_close & (take(self.melee.dice, actors.kind) > 0),
        )

    def _decide(
        self, rng: HashRng, actors: Entities, cue: Int[Array, " actors"], enemy: _Enemy, perception: _Perception
    ) -> _Decision:
        # Which monsters return to the chase?
        wakes = (cue == Cue.LOOK) & perception.notices
        stops_refiring = (cue == Cue.AGAIN) & ~self._refires(rng, actors, enemy, perception)
        resumes = wakes | (cue == Cue.END) | stops_refiring

        # Which take a stride, and do they have anyone to chase?
        strides_at_once = resumes if self.pauses is None else resumes & ~take(self.pauses, actors.kind)
        strides = strides_at_once | (cue == Cue.STRIDE)
        has_target = enemy.is_target | wakes | (strides & perception.sees)
        chases = strides & has_target
        reaction_time = jnp.maximum(REACTION_TIME.read(actors) - strides, 0)

        # Those that chase prefer a melee attack, then a shot, and then a step.
        recovers = chases & (JUST_ATTACKED.read(actors) > 0)
        is_ready = chases & (JUST_ATTACKED.read(actors) == 0)
        melees = is_ready & perception.can_melee & take(self.closes_in, actors.kind)
        has_ranged = take(self.ranged.dice, actors.kind) > 0
        considers_shot = is_ready & ~melees & perception.sees & has_ranged & self._may_shoot(actors)
        dares = (reaction_time == 0) & self._dares_to_shoot(rng, actors, enemy)
        shoots = considers_shot & ((JUST_HIT.read(actors) > 0) | dares)
        steps = (is_ready & ~melees & ~shoots) | (recovers & (not self.eager))
        gives_up = strides & ~has_target
        return _Decision(
            wakes,
            resumes,
            strides,
            has_target,
            gives_up,
            recovers,
            melees,
            considers_shot,
            shoots,
            steps,
            reaction_time,
        )

    def _patrol(
        self, world: World, state: State, cue: Int[Array, " actors"], decision: _Decision, course: _Course, goals: Goals
    ) -> tuple[_Decision, _Course, Bool[Array, " actors"]]:
        """Amends the decisions and the courses of the monsters that have a goal. Also returns which reach it."""
        actors = state.entities.head(self.actors)
        sets_out = goals.exists & (cue == Cue.LOOK) & ~decision.wakes & _is_due_to_set_out(world, state, actors)
        strides = decision.strides | (sets_out if self.pauses is None else sets_out & ~take(self.pauses, actors.kind))
        patrols = goals.exists & strides & ~decision.has_target
        heads_for_goal = patrols | (goals.exists & strides & (KEEPS_ROUTE.read(actors) > 0))

        offset = goals.position[:, :2] - actors.position[:, :2]
        to_goal = _Course(offset, _approximate_length(offset), goals.position[:, 2])
        recovers = patrols & (JUST_ATTACKED.read(actors) > 0)
        arrives = heads_for_goal & (JUST_ATTACKED.read(actors) == 0) & (to_goal.distance < _GOAL_RANGE)
        decision = decision._replace(
            resumes=decision.resumes | sets_out,
            strides=strides,
            gives_up=decision.gives_up & ~patrols,
            recovers=decision.recovers | recovers,
            melees=decision.melees & ~arrives,
            shoots=decision.shoots & ~arrives,
            steps=(decision.steps | (patrols & ~(recovers & self.eager))) & ~arrives,
            # The tick that it awaited must not keep it from shooting.
            reaction_time=jnp.where(goals.exists & decision.has_target, 0, decision.reaction_time),
        )
        return decision, tree_where(heads_for_goal, to_goal, course), arrives

    def _refires(
        self, rng: HashRng, actors: Entities, enemy: _Enemy, perception: _Perception
    ) -> Bool[Array, " actors"]:
        """Returns which actors would go on attacking at an AGAIN cue."""
        fires_blindly = rng.uniform("again", (self.actors,)) < take(self.temper.persistence, actors.kind)
        goes_on = jnp.where(actors.activity == Activity.MELEE, perception.can_melee, perception.sees | fires_blindly)
        return goes_on & enemy.is_target

    def _dares_to_shoot(self, rng: HashRng, actors: Entities, enemy: _Enemy) -> Bool[Array, " actors"]:
        """Draws whether each actor shoots from its distance. The farther the enemy, the less likely that is."""
        aggression = Aggression(*(take(column, actors.kind) for column in self.temper))
        distance = enemy.distance - _POINT_BLANK_RANGE - _NO_MELEE_EXTRA_RANGE * ~take(self.closes_in, actors.kind)
        hesitation = jnp.minimum(distance / (_HESITATION_RANGE * aggression.boldness), aggression.reluctance)
        is_in_range = (distance <= aggression.farthest) & ((aggression.nearest == 0) | (distance >= aggression.nearest))
        return is_in_range & (rng.uniform("shoot", (self.actors,)) >= hesitation)

    def _apply_decision(
        self, world: World, state: State, rng: HashRng, cue: Int[Array, " actors"], enemy: _Enemy, decision: _Decision
    ) -> State:
        """Writes each actor's new activity, yaw, target and counters."""
        actors = state.entities.head(self.actors)
        activity = select_first(
            [decision.gives_up, decision.melees, decision.shoots, decision.resumes],
            [Activity.IDLE, Activity.MELEE, Activity.RANGED, Activity.MOVE],
            actors.activity,
        )
        since = jnp.where(decision.resumes | (activity != actors.activity), state.tick, actors.since)

        is_attacking = enemy.is_target & ~decision.resumes & (cue >= Cue.FACE)
        faces_enemy = decision.melees | decision.shoots | is_attacking
        yaw = jnp.where(decision.strides, _turn_towards_heading(actors.yaw, HEADING.read(actors)), actors.yaw)
        yaw = jnp.where(faces_enemy, _perceived_bearing(world, rng, actors, enemy), yaw)

        new_target = jnp.where(decision.has_target, enemy.slot, -1)
        chases = decision.strides & ~decision.gives_up
        attributes = {
            TARGET: jnp.where(decision.strides | decision.wakes, new_target, TARGET.read(actors)),
            REACTION_TIME: decision.reaction_time,
            TARGET_LOCK: jnp.maximum(TARGET_LOCK.read(actors) - decision.strides, 0) * enemy.is_target,
            JUST_HIT: JUST_HIT.read(actors) * ~decision.considers_shot,
            JUST_ATTACKED: jnp.where(chases, decision.shoots, JUST_ATTACKED.read(actors)),
        }
        entities = state.entities.with_head(activity=activity, since=since, yaw=yaw, **by_name(attributes))
        return state.replace(entities=entities)

    def _move(self, world: World, state: State, rng: HashRng, course: _Course, decision: _Decision) -> State:
        """Takes the steps. A monster keeps its heading until that is blocked or its MOVE_COUNT runs out."""
        actors = state.entities.head(self.actors)
        steps = decision.steps
        heading = HEADING.read(actors).astype(jnp.int32)
        strides_left = MOVE_COUNT.read(actors) - 1
        kept_heading = jnp.where(decision.recovers | (strides_left < 0), NO_HEADING, heading)
        preference = HeadingPreference.sample(rng, heading, kept_heading, course.offset)

        if self.walks:
            entities, new_heading, is_new_heading = self._move_bodies(world, state, course, steps, preference)
        else:
            entities = state.entities
            new_heading, is_new_heading = find_turns(steps, preference)

        random_count = jnp.floor(rng.uniform("run", steps.shape) * _MAX_MOVE_COUNT)
        move_count = jnp.where(is_new_heading, random_count, strides_left)
        entities = HEADING.write(entities, jnp.where(steps, new_heading, heading))
        entities = MOVE_COUNT.write(entities, jnp.where(steps, move_count, strides_left + 1))
        return state.replace(entities=entities)

    def _move_bodies(
        self, world: World, state: State, course: _Course, steps: Bool[Array, " actors"], preference: HeadingPreference
    ) -> tuple[Entities, Int[Array, " actors"], Bool[Array, " actors"]]:
        """Moves the monsters that step, and lets all actors but the players slide and fall.

        Returns:
            The entities, the heading of each step, and whether that heading was newly chosen.
        """
        actors = state.entities.head(self.actors)
        has_physics = actors.active & (jnp.arange(self.actors) >= world.seats) & ~take(world.kinds.hangs, actors.kind)
        if CHARGING.is_in(actors):
            has_physics &= CHARGING.read(actors) == 0
        hover = jnp.zeros(steps.shape) if self.hover is None else take(self.hover, actors.kind)
        floats = (hover > 0) & (actors.activity < Activity.DEATH)

        # Horizontally. The stride and the momentum together stay within MAX_SPEED.
        speed = jnp.clip(SPEED.read(actors), 0, MAX_SPEED) if self.speed is None else take(self.speed, actors.kind)
        stride = steps * speed
        velocity = jnp.clip(actors.velocity[:, :2], (stride - MAX_SPEED)[:, None], (MAX_SPEED - stride)[:, None])
        momentum = has_physics[:, None] * velocity
        is_pushed = jnp.any(momentum != 0, axis=1)
        moving = is_pushed | (steps if self.speed is not None else stride > 0)
        result = find_steps(world, state, moving, stride, momentum, floats, preference)
        if self.speed is None:  # scripts pin many monsters to the spot, and turning alone is cheaper
            turning = steps & ~moving
            turns = tree_where(turning, find_turns(turning, preference), (result.heading, result.is_new_heading))
            result = result._replace(heading=turns[0], is_new_heading=turns[1])
        momentum *= result.slides[:, None]
        xy = actors.position[:, :2] + momentum + _stride_vectors(result.heading, stride)
        is_stopping = jnp.all(jnp.abs(momentum) < _STOP_SPEED, axis=1, keepdims=True)
        velocity_xy = jnp.where(is_stopping, 0, momentum * _FRICTION)

        # Vertically. What floats drifts to the height of its enemy, and everything else falls.
        moved = state.replace(entities=state.entities.with_head(position=actors.position.at[:, :2].set(xy)))
        floor = jnp.where(moving, with_floor_gradient(world, moved, result.floor, STOPS_MONSTERS), actors.floor)
        z = actors.position[:, 2] + actors.velocity[:, 2]
        if self.hover is not None:
            height = body_height(world.kinds, actors)
            dz = course.z + height / 2 - z
            drifts = steps if self.speed is not None else steps & moving
            if not self.takes_off:
                drifts &= ~actors.grounded
            z += drifts * hover * jnp.sign(dz) * (course.distance < _FLOAT_RANGE_RATIO * jnp.abs(dz))
            z = jnp.where(floats & moving, jnp.minimum(z, result.ceiling - height), z)
        z = clip(z, floor, jnp.inf)
        gravity = _GRAVITY * GRAVITY.read(actors) if GRAVITY.is_in(actors) else _GRAVITY
        velocity_z = jnp.where((z > floor) & ~floats, actors.velocity[:, 2] - gravity, 0)

        entities = state.entities.with_head(
            position=jnp.where(has_physics[:, None], jnp.column_stack([xy, z]), actors.position),
            velocity=jnp.where(has_physics[:, None], jnp.column_stack([velocity_xy, velocity_z]), actors.velocity),
            cell=result.cell,
            floor=floor,
        )
        return entities, result.heading, result.is_new_heading

    def _attack(
        self,
        world: World,
        state: State,
        rng: HashRng,
        actors: Entities,
        cue: Int[Array, " actors"],
        row: Int[Array, " actors"],
        enemy: _Enemy,
        perception: _Perception,
    ) -> State:
        """Carries out the attacks at ATTACK cues. `actors` and their clips' `row` are from the start of this stage."""
        attacks = (cue == Cue.ATTACK) & enemy.is_target
        shares_clip = take(self.mixes, actors.kind)
        swings = attacks & (shares_clip | (actors.activity == Activity.MELEE))
        hits = swings & perception.can_melee
        fires = attacks & ~hits & (shares_clip | (actors.activity == Activity.RANGED))

        damage = self.melee.roll_damage(actors.kind, rng.uniform("blow", (self.actors,)))
        state = inflict(state, hits, enemy.slot, damage, jnp.arange(self.actors))
        if world.softness:
            attempted = swings & (take(self.melee.dice, actors.kind) > 0)
            state = add_soft_hits(state, attempted, enemy.slot, world.softness.degree(enemy.melee_margin), damage)

        if ATTACKED.is_in(state):
            state = ATTACKED.write(state, fires)
        is_projectile = take(self.ranged.projectile, actors.kind) >= 0
        slope = slope_to(world, state, slice(self.actors), enemy.slot, is_projectile)
        return self.ranged.fire(world, state, rng, fires, actors.kind, slope, volley=take(self.volleys, row))


def _count_earlier_attacks(animation: Clip) -> Int[np.ndarray, " rows"]:
    return np.cumsum([0] + [row.cue == Cue.ATTACK for row in animation.rows[:-1]])


def _look_for_hated(world: World, state: State, actors: Entities, cue: Int[Array, " actors"]) -> State:
    """Gives the monsters that have no living target one that they hate, if they notice any."""
    looks = (cue == Cue.LOOK) | (cue == Cue.STRIDE) | (cue == Cue.END)
    found = find_hated(world, state, looks & ~_find_enemy(world, actors).is_target, looks_all_round=cue != Cue.LOOK)
    return state.replace(entities=TARGET.write(state.entities, jnp.where(found >= 0, found, TARGET.read(actors))))


def _is_due_to_set_out(world: World, state: State, actors: Entities) -> Bool[Array, " actors"]:
    return (GOAL.read(actors) != 0) & (REACTION_TIME.read(actors) <= state.tick + world.spawner.head_start)


def _arrive(
    world: World, state: State, arrives: Bool[Array, " actors"], has_target: Bool[Array, " actors"], goals: Goals
) -> State:
    """Gives the monsters that have reached a patrol point the next one, for which they may have to wait."""
    actors = state.entities.head(len(arrives))
    goes_on = (goals.next_tid != 0) & ~has_target
    waits = goes_on & (goals.next_delay > 0)
    departure = state.tick + world.spawner.head_start + goals.next_delay
    usual_reaction = take(world.kinds.attributes[REACTION_TIME.name], actors.kind)
    attributes = {
        GOAL: goals.next_tid,
        REACTION_TIME: jnp.where(goes_on, departure, usual_reaction),
        JUST_ATTACKED: 1,  # so that it chooses a new heading at its next stride
    }
    entities = state.entities.with_rows_where(
        arrives,
        0,
        activity=jnp.where(waits, Activity.IDLE, actors.activity),
        since=jnp.where(waits, state.tick, actors.since),
        yaw=jnp.where(goes_on, actors.yaw, goals.yaw),
        **by_name(attributes),
    )
    return state.replace(entities=entities)


def _find_enemy(world: World, actors: Entities) -> _Enemy:
    kinds = world.kinds
    is_alive = actors.active & (actors.activity < Activity.DEATH)
    target = TARGET.read(actors).astype(jnp.int32).clip(-1, len(is_alive) - 1)
    has_target = (target >= 0) & take(is_alive, jnp.maximum(target, 0))
    nearest_player: Array | int = 0
    if world.seats > 1:
        distances = _approximate_length(actors.position[None, : world.seats, :2] - actors.position[:, None, :2])
        distances = jnp.where(is_alive[None, : world.seats], distances, jnp.inf)
        nearest_player = jnp.argmin(distances, axis=1).astype(jnp.int32)
    slot = jnp.where(has_target, target, nearest_player)
    enemy_is_alive = take(is_alive, slot)
    if HATED.is_in(actors):
        enemy_is_alive &= has_target | (HATED.read(actors) == 0) | (HUNTS_PLAYERS.read(actors) > 0)

    enemy_kind = take(actors.kind, slot)
    offset = take(actors.position, slot) - actors.position
    distance = _approximate_length(offset[:, :2])
    overlaps_z = (offset[:, 2] <= body_height(kinds, actors)) & (-offset[:, 2] <= body_height(kinds, actors, slot))
    margin = _MELEE_RANGE + take(kinds.radius, enemy_kind) - distance
    return _Enemy(slot, enemy_is_alive, has_target, offset[:, :2], distance, overlaps_z & (margin > 0), margin)


def _approximate_length(offset: Float[Array, "*n 2"]) -> Float[Array, "*n"]:
    """Returns Doom's approximation of a vector's length, which is up to 12% too long."""
    x = jnp.abs(offset[..., 0])
    y = jnp.abs(offset[..., 1])
    return x + y - jnp.minimum(x, y) / 2


def _perceived_bearing(world: World, rng: HashRng, actors: Entities, enemy: _Enemy) -> Float[Array, " actors"]:
    """Returns the direction to each enemy, with a random error for an invisible player."""
    bearing = vector_angle(*enemy.offset.T)
    if not INVISIBILITY.is_in(actors):
        return bearing
    ticks_left = INVISIBILITY.read(actors)[jnp.minimum(enemy.slot, world.seats - 1)]
    is_invisible = (enemy.slot < world.seats) & (ticks_left > 0)
    return bearing + is_invisible * _MAX_INVISIBILITY_ERROR * rng.triangular("blur", bearing.shape)


def _turn_towards_heading(yaw: Float[Array, " n"], heading: Float[Array, " n"]) -> Float[Array, " n"]:
    """Returns the yaw one eighth of a turn closer to the heading, the shorter way round."""
    octant = jnp.floor(yaw / (np.pi / 4) + 1e-3)
    octant += jnp.sign(heading - octant - HEADINGS * jnp.floor((heading - octant + 4) / HEADINGS))
    return jnp.where(heading < NO_HEADING, wrap_angle(octant * (np.pi / 4)), yaw)


def _stride_vectors(heading: Int[Array, " n"], stride: Float[Array, " n"]) -> Float[Array, "n 2"]:
    """Returns the displacement of each step, which is zero where every heading was blocked."""
    length = stride * (heading < NO_HEADING)
    return length[:, None] * take(jnp.asarray(COMPASS), heading % HEADINGS)
