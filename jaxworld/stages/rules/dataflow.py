"""Finds the fields of the state that a compiled rule reads and writes, by the paths that stages declare."""

from jaxworld.core.state import EYE_ATTRIBUTES
from jaxworld.stages.level import sector_changes
from jaxworld.stages.rules import state_keys
from jaxworld.stages.rules.program import Rule, RuleEffect
from jaxworld.stages.rules.sector_calls import SECTOR_EFFECTS
from jaxworld.stages.rules.symbols import FIELDS
from jaxworld.stages.spawning import SPAWN_WRITES

_TELEPORT_WRITES = (
    "overflow",
    *(f"entities.{name}" for name in ("position", "velocity", "yaw", "cell", "floor")),
    *(f"entities.attributes.{name}" for name in EYE_ATTRIBUTES),
)
_WRITES_BY_EFFECT = {  # the other effects write the variable or the field that they name
    "let": (),
    "activate": (f"events.{state_keys.TRIGGERED}",),
    "end": ("terminated",),
    "reward": ("reward",),
    "remove": ("entities.active",),
    "push": ("entities.velocity",),
    "teleport": _TELEPORT_WRITES,
    "spawn": SPAWN_WRITES,
    **dict.fromkeys(SECTOR_EFFECTS, sector_changes.WRITES),
}
_FIELD_PATHS = {"health": "entities.health", "angle": "entities.yaw"}  # any other writable field is an attribute


def read_set(rule: Rule) -> set[str]:
    """Returns the attributes, events and variables that a rule's expressions read."""
    paths = set()
    for term in rule.terms():
        match term.op:
            case "variable":
                paths.add(f"variables.{term.name}")
            case "field" if term.name not in FIELDS:
                paths.add(f"entities.attributes.{term.name}")
            case "killer":
                paths.add(f"entities.attributes.{state_keys.ATTACKER}")
            case "event":
                paths.add(f"events.{term.name}")
            case "activated":
                paths.add(f"events.{state_keys.TRIGGERED}")
    return paths


def write_set(rule: Rule) -> set[str]:
    """Returns the fields that a rule may change, apart from the stage's memory."""
    paths = {path for effect in rule.effects for path in _effect_writes(effect)}
    if rule.after:
        paths.add("overflow")  # its queue may be full
    return paths


def _effect_writes(effect: RuleEffect) -> tuple[str, ...]:
    if effect.op in _WRITES_BY_EFFECT:
        return _WRITES_BY_EFFECT[effect.op]
    if effect.target is None:
        return (f"variables.{effect.name}",)
    return (_FIELD_PATHS.get(effect.name, f"entities.attributes.{effect.name}"),)
