"""What may be asked of a frame. It follows from the true state and picture alone, before any model is run."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.core.frame import Semantic, centres_of
from jaxworld.core.kinds import Activity, clip_of
from jaxworld.evaluate.video.action_scripts import LOOK, look_away_script, turning_frames
from jaxworld.evaluate.video.clips import CONTEXT, VideoClips
from jaxworld.learned.judges import CONTROLS, SIDE, true_motion

LEAST_PIXELS = 12  # of a body that is asked about, on the judges' grid
_LEAST_GAP = 2  # columns between living monsters that are counted
_WELL_AHEAD, _NEAR = np.radians(30.0), (60.0, 250.0)  # where a body lies that is worth looking back at

Mask = Bool[np.ndarray, "side side"]


class Sighted(NamedTuple):
    slot: int
    alive: bool
    mask: Mask


class View(NamedTuple):
    bodies: list[Sighted]  # those that are large, uncovered and not falling
    living: int | None  # their count, if every one that shows is such a body and stands apart
    empty: bool  # no monster shows, living or dead


class Monsters(NamedTuple):
    """Each field is [clips, rows, slots]."""

    alive: np.ndarray
    dead: np.ndarray  # and has finished falling
    present: np.ndarray
    distance: np.ndarray
    bearing: np.ndarray  # from the way that the player faces, to either side


def monsters_of(clips: VideoClips) -> Monsters:
    kind, active, activity, since, position, yaw = (
        clips.fields[f"state/entities/{name}"] for name in ("kind", "active", "activity", "since", "position", "yaw")
    )
    kinds = clips.world.kinds
    present, over = active & (np.asarray(kinds.semantic)[kind] == Semantic.MONSTER), activity >= Activity.DEATH
    fallen = clips.fields["state/tick"][..., None] - since >= np.asarray(kinds.clips.length)[clip_of(kind, activity)]  # type: ignore[arg-type]
    east, north = np.moveaxis(position[..., :2] - position[..., :1, :2], -1, 0)
    bearing = np.arccos(np.cos(np.arctan2(north, east) - yaw[..., :1]))
    return Monsters(present & ~over, present & over & fallen, present, np.hypot(east, north), bearing)


def views_of(clips: VideoClips, resolution: tuple[int, int]) -> list[list[View]]:
    """By clip and row."""
    instance = clips.footage(resolution).instance[:, :, *centres_of((SIDE, SIDE), resolution)]
    monsters, ids = monsters_of(clips), clips.fields["state/entities/id"]
    return [
        [
            _view(instance[clip, row], ids[clip, row], Monsters(*(one[clip, row] for one in monsters)))
            for row in range(ids.shape[1])
        ]
        for clip in range(len(clips))
    ]


def _view(instance: Int[np.ndarray, "side side"], ids: Int[np.ndarray, " slots"], monsters: Monsters) -> View:
    shown = sorted(np.flatnonzero(monsters.present & np.isin(ids, instance)), key=lambda slot: monsters.distance[slot])
    bodies, countable = [], True
    covered, crowded = np.zeros((2, SIDE), bool)  # columns of nearer bodies, and those beside the living
    for slot in shown:
        mask, alive = instance == ids[slot], bool(monsters.alive[slot])
        first, last = np.flatnonzero(mask.any(0))[[0, -1]]
        clear = mask.sum() >= LEAST_PIXELS and not covered[first : last + 1].any()
        if clear and (alive or monsters.dead[slot]):
            bodies.append(Sighted(int(slot), alive, mask))
        countable &= bool(monsters.dead[slot] or (alive and clear and not crowded[first : last + 1].any()))
        covered[first : last + 1] = True
        crowded[max(first - _LEAST_GAP, 0) : last + 1 + _LEAST_GAP] |= alive
    return View(bodies, sum(body.alive for body in bodies) if countable and bodies else None, not shown)


def clear_controls(clips: VideoClips) -> Float[np.ndarray, "clips frames controls"]:
    """The sign of each control where the true move shows it. It is NaN at a wall, or where inertia hides the key."""
    position, yaw = (clips.fields[f"state/entities/{name}"][:, CONTEXT - 1 :, 0] for name in ("position", "yaw"))
    script = clips.script | {"yaw": np.where(clips.script["turn"], clips.script["turn"], clips.script["yaw"])}
    pressed = np.sign(np.stack([script[name] for name in CONTROLS], axis=-1))
    return np.where(true_motion(position, yaw)[1] == pressed, pressed, np.nan)


def gun_of(clips: VideoClips) -> tuple[Bool[np.ndarray, "clips frames"], Bool[np.ndarray, "clips frames"]]:
    """The frames that show a muzzle flash; and those in which the trigger of a gun that has run dry is held."""
    if not hasattr(weapons := clips.world.stages.get("weapons"), "ammo"):
        return np.zeros_like(clips.running), np.zeros_like(clips.running)

    def held(name: str) -> np.ndarray:
        return clips.fields[f"state/entities/attributes/{name}"][..., 0]

    flash, dry = held("flash_row") >= 0, np.zeros(held("weapon").shape, bool)
    for number, (ammo, use) in enumerate(zip(weapons.ammo, np.asarray(weapons.ammo_use), strict=True)):  # type: ignore[union-attr]
        dry |= ammo is not None and (held("weapon") == number) & (held(ammo) < use) & ~flash
    return flash[:, CONTEXT:], dry[:, CONTEXT:] & dry[:, CONTEXT - 1 : -1] & (clips.script["attack"] > 0.5)


def looking_away(clips: VideoClips) -> tuple[VideoClips, Int[np.ndarray, " clips"]] | None:
    """Half as many clips that look away and back, with the first frame of each that is back. None if time is short.

    They begin where these have most to remember: a corpse ahead, or else a living monster.
    """
    if clips.frames < 2 * turning_frames(clips.repeat) + LOOK:
        return None
    monsters, tick = monsters_of(clips), clips.fields["state/tick"]
    ahead = (monsters.bearing < _WELL_AHEAD) & (monsters.distance > _NEAR[0]) & (monsters.distance < _NEAR[1])
    timeout = float(clips.world.params.get("outcome/timeout", 0)) or np.inf
    worth = (2 * (ahead & monsters.dead).any(-1) + (ahead & monsters.alive).any(-1))[:, CONTEXT - 1 :]
    worth[:, 1:] *= clips.running & (tick[:, CONTEXT:] + clips.frames * clips.repeat < timeout)
    chosen = np.sort(np.argsort(-worth.max(1), kind="stable")[: max(len(clips) // 2, 2)])
    script, back = look_away_script(len(chosen), clips.frames, clips.repeat)
    return clips.continued(chosen, CONTEXT - 1 + worth[chosen].argmax(1), script), back
