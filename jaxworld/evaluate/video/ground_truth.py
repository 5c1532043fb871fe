"""The labels that a model's frames are scored against.

They follow from the true states and frames alone, before any model runs. What would be ambiguous even in the true
frames, such as a half-hidden monster, gets no label.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.core.frame import Semantic, resample_indices
from jaxworld.core.kinds import Activity, clip_index
from jaxworld.evaluate.video.action_scripts import LOOK_BACK_FRAMES, look_away_script, turning_frames
from jaxworld.evaluate.video.clips import CONTEXT_FRAMES, VideoClips
from jaxworld.learned.judges import CONTROLS, SIDE, true_motion

_MIN_BODY_PIXELS = 12  # on the judges' grid, for a body to get a label
_MIN_GAP_COLUMNS = 2  # between living monsters, for them to be counted

# A body is worth looking back at if it is within this bearing and this range.
_MAX_BEARING = np.radians(30.0)
_MIN_DISTANCE = 60.0  # map units
_MAX_DISTANCE = 250.0

Mask = Bool[np.ndarray, "side side"]  # on the judges' grid


class BodyLabel(NamedTuple):
    """A monster or a corpse that is plainly visible: large, unoccluded and not falling."""

    slot: int
    alive: bool
    mask: Mask


class FrameLabels(NamedTuple):
    """The labels of one frame."""

    bodies: list[BodyLabel]
    living_count: int | None  # None unless every living monster in view is plainly visible and stands apart
    empty: bool  # no monster is in view, living or dead


class MonsterStates(NamedTuple):
    """The state of each slot's monster. The leading axes are those of the clips and their rows."""

    alive: Bool[np.ndarray, "*rows slots"]
    dead: Bool[np.ndarray, "*rows slots"]  # and has finished falling
    present: Bool[np.ndarray, "*rows slots"]  # the slot holds a monster: alive, falling or dead
    distance: Float[np.ndarray, "*rows slots"]  # map units from the player, horizontally
    bearing: Float[np.ndarray, "*rows slots"]  # radians from the player's heading, to either side


def label_frames(clips: VideoClips, resolution: tuple[int, int]) -> list[list[FrameLabels]]:
    """Returns the labels of each clip's rows, context included."""
    instance = clips.true_frames(resolution).instance[:, :, *resample_indices((SIDE, SIDE), resolution)]
    monsters = _monster_states(clips)
    ids = clips.fields["state/entities/id"]

    def label(clip: int, row: int) -> FrameLabels:
        row_monsters = MonsterStates(*(values[clip, row] for values in monsters))
        return _label_frame(instance[clip, row], ids[clip, row], row_monsters)

    return [[label(clip, row) for row in range(ids.shape[1])] for clip in range(len(clips))]


def control_labels(clips: VideoClips) -> Float[np.ndarray, "clips frames controls"]:
    """Returns the sign of each control, or NaN where the true motion does not show it, as at a wall or by inertia."""
    position = clips.fields["state/entities/position"][:, CONTEXT_FRAMES - 1 :, 0]
    yaw = clips.fields["state/entities/yaw"][:, CONTEXT_FRAMES - 1 :, 0]
    # A turn by the keys looks like one by the mouse.
    script = clips.script | {"yaw": np.where(clips.script["turn"], clips.script["turn"], clips.script["yaw"])}
    pressed = np.sign(np.stack([script[name] for name in CONTROLS], axis=-1))
    _, motion_signs = true_motion(position, yaw)
    return np.where(motion_signs == pressed, pressed, np.nan)


def flash_labels(clips: VideoClips) -> tuple[Bool[np.ndarray, "clips frames"], Bool[np.ndarray, "clips frames"]]:
    """Returns the frames that show a muzzle flash, and those in which the trigger of an empty gun is held."""
    weapons: Any = clips.world.stages.get("weapons")
    if not hasattr(weapons, "ammo"):
        return np.zeros_like(clips.running), np.zeros_like(clips.running)

    def player_attribute(name: str) -> np.ndarray:
        return clips.fields[f"state/entities/attributes/{name}"][..., 0]

    has_flash = player_attribute("flash_row") >= 0
    weapon = player_attribute("weapon")
    is_empty = np.zeros(weapon.shape, bool)
    for number, (ammo, per_shot) in enumerate(zip(weapons.ammo, np.asarray(weapons.ammo_use), strict=True)):
        if ammo is not None:
            is_empty |= (weapon == number) & (player_attribute(ammo) < per_shot) & ~has_flash
    stays_empty = is_empty[:, CONTEXT_FRAMES:] & is_empty[:, CONTEXT_FRAMES - 1 : -1]
    return has_flash[:, CONTEXT_FRAMES:], stays_empty & (clips.script["attack"] > 0.5)


def make_look_away_clips(clips: VideoClips) -> tuple[VideoClips, Int[np.ndarray, " clips"]] | None:
    """Branches off half as many clips, which look away and back.

    They begin where there is most to remember: with a corpse ahead, or else with a living monster.

    Returns:
        The new clips and the first frame of each that is back, or None if the clips are too short.
    """
    if clips.frames < 2 * turning_frames(clips.repeat) + LOOK_BACK_FRAMES:
        return None
    monsters = _monster_states(clips)
    is_ahead = (
        (monsters.bearing < _MAX_BEARING) & (monsters.distance > _MIN_DISTANCE) & (monsters.distance < _MAX_DISTANCE)
    )
    priority = 2 * (is_ahead & monsters.dead).any(-1) + (is_ahead & monsters.alive).any(-1)
    priority = priority[:, CONTEXT_FRAMES - 1 :]  # the rows at which a context can end
    timeout = float(clips.world.params.get("outcome/timeout", 0)) or np.inf
    ends_in_time = clips.fields["state/tick"][:, CONTEXT_FRAMES:] + clips.frames * clips.repeat < timeout
    priority[:, 1:] *= clips.running & ends_in_time

    count = max(len(clips) // 2, 2)
    parents = np.sort(np.argsort(-priority.max(axis=1), kind="stable")[:count])
    rows = CONTEXT_FRAMES - 1 + priority[parents].argmax(axis=1)
    script, return_frames = look_away_script(len(parents), clips.frames, clips.repeat)
    return clips.continue_from(parents, rows, script), return_frames


def _monster_states(clips: VideoClips) -> MonsterStates:
    kind, active, activity, since, position, yaw = (
        clips.fields[f"state/entities/{name}"] for name in ("kind", "active", "activity", "since", "position", "yaw")
    )
    kinds = clips.world.kinds
    present = active & (np.asarray(kinds.semantic)[kind] == Semantic.MONSTER)
    has_died = activity >= Activity.DEATH
    animation_ticks = np.asarray(kinds.clips.length)[clip_index(kind, activity)]  # type: ignore[arg-type]
    has_fallen = clips.fields["state/tick"][..., None] - since >= animation_ticks
    east, north = np.moveaxis(position[..., :2] - position[..., :1, :2], -1, 0)
    return MonsterStates(
        alive=present & ~has_died,
        dead=present & has_died & has_fallen,
        present=present,
        distance=np.hypot(east, north),
        bearing=np.arccos(np.cos(np.arctan2(north, east) - yaw[..., :1])),
    )


def _label_frame(
    instance: Int[np.ndarray, "side side"], ids: Int[np.ndarray, " slots"], monsters: MonsterStates
) -> FrameLabels:
    """Labels the monsters in view, from the nearest to the farthest."""
    in_view = np.flatnonzero(monsters.present & np.isin(ids, instance))
    occluded = np.zeros(SIDE, bool)  # the columns of nearer bodies
    crowded = np.zeros(SIDE, bool)  # the columns of nearer living monsters, and those beside them
    bodies = []
    is_countable = True
    for slot in sorted(in_view, key=lambda slot: monsters.distance[slot]):
        mask = instance == ids[slot]
        alive = bool(monsters.alive[slot])
        first, last = np.flatnonzero(mask.any(axis=0))[[0, -1]]
        columns = slice(first, last + 1)
        is_plain = mask.sum() >= _MIN_BODY_PIXELS and not occluded[columns].any()
        if is_plain and (alive or monsters.dead[slot]):
            bodies.append(BodyLabel(int(slot), alive, mask))
        stands_apart = alive and is_plain and not crowded[columns].any()
        if not (stands_apart or monsters.dead[slot]):
            is_countable = False
        occluded[columns] = True
        if alive:
            crowded[max(first - _MIN_GAP_COLUMNS, 0) : last + 1 + _MIN_GAP_COLUMNS] = True
    living_count = sum(body.alive for body in bodies) if is_countable and bodies else None
    return FrameLabels(bodies, living_count, empty=not len(in_view))
