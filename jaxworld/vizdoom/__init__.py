"""Runs the real ViZDoom, which is the reference that jaxworld is scored against, compared with and trained on.

This package is `jaxworld.vizdoom`. The `vizdoom` library is an optional dependency, and is imported only by
`process.import_vizdoom`. The code calls it `vzd`, as ViZDoom's own examples do.

- `process`: starts a ViZDoom process without a window, and cleans up after it.
- `tasks`: plays a task as its .cfg describes it, for scoring and comparing.
- `buttons`: turns an action into the values of ViZDoom's buttons.
- `map_settings`: gives ViZDoom a world's WADs, map and skill.
- `env`: plays the map and the settings of a jaxworld world, for recording.
- `objects`: tracks ViZDoom's objects, and gives them jaxworld's kinds, slots and ids.
- `conversion`: turns ViZDoom's time steps into the fields of jaxworld states.
- `buffers`: reads the screen, depth and label buffers.
- `static_maps`: removes the specials from a map.
"""
