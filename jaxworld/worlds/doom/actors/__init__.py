"""ZDoom's actor classes as kinds and weapons: the stock ones, and those that a WAD defines in DECORATE.

`classes` is the entry point. It applies `replaces`, and names the kinds of all a world's WADs. Each class is first a
`blueprint`, which `stock` derives from a kind of the library and `inheritance` from a definition and its parent.
`bodies`, `items` and `weapons` turn a blueprint into keys of a world file. For that, `states` turns states into clips,
`actions` gives the attacks, and `expressions` evaluates arguments. classes.toml lists the stock classes, and
vocabulary.toml the properties, flags and actions.
"""
