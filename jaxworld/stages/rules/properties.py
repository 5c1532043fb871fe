"""The fields through which rules read and set entities' properties, their hate and their patrol routes."""

from collections.abc import Collection, Mapping

from jaxworld.core.attributes import RenderStyle
from jaxworld.stages.attributes import TID
from jaxworld.stages.context import BuildContext
from jaxworld.stages.monsters import goals
from jaxworld.stages.properties import PROPERTY_ATTRIBUTES, add_properties

# The name of each property in rules, where `speed` is the velocity and `invulnerable` is the power that items give
_RENAMED = {"speed": "walk_speed", "invulnerable": "is_invulnerable", "jump_z": "jump_speed"}
_PROPERTY_BY_FIELD = {_RENAMED.get(name, name): name for name in PROPERTY_ATTRIBUTES}
_HATE_FIELDS = {
    "hates": goals.HATED,
    "hunts_players": goals.HUNTS_PLAYERS,
    "ignores_players": goals.IGNORES_PLAYERS,
    "hunts_unseen": goals.HUNTS_UNSEEN,
}
_PATROL_FIELDS = {
    "goal": goals.GOAL,
    "keeps_route": goals.KEEPS_ROUTE,
    "next_goal": goals.NEXT_GOAL,
    "goal_delay": goals.GOAL_DELAY,
}
_ATTRIBUTE_BY_FIELD = {field: PROPERTY_ATTRIBUTES[name] for field, name in _PROPERTY_BY_FIELD.items()}
_ATTRIBUTE_BY_FIELD |= {"tid": TID, **_HATE_FIELDS, **_PATROL_FIELDS}

PROPERTY_FIELDS = tuple(_ATTRIBUTE_BY_FIELD)
STYLE_NUMBERS = {f"style_{style.name.lower()}": int(style) for style in RenderStyle}


def add_property_fields(context: BuildContext, fields: Collection[str]) -> None:
    """Adds what some fields need to a world, before its stages are built. Its own attributes take precedence."""
    table = context.kind_table
    own_names = {name for kind in table.kinds.values() for name in (*kind.attributes, *kind.gives)}
    own_names.update(name for weapon in table.weapons.values() for name in (weapon.ammo, weapon.boost) if name)
    needed = set(fields) - own_names
    add_properties(context, [name for field, name in _PROPERTY_BY_FIELD.items() if field in needed])
    goals.add_goals(context, hate=not needed.isdisjoint(_HATE_FIELDS), patrol=not needed.isdisjoint(_PATROL_FIELDS))
    if "tid" in needed:
        context.add(TID)


def find_stored_names(attributes: Collection[str]) -> Mapping[str, str]:
    """Returns the key in `entities.attributes` for each name by which rules can refer to an attribute."""
    properties = {field: stored.name for field, stored in _ATTRIBUTE_BY_FIELD.items() if stored.name in attributes}
    return properties | {name: name for name in attributes if name not in properties.values()}
