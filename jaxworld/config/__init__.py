"""Reads and validates the TOML files of worlds, training runs and sweeps, with the line number in every error.

- `files` finds and decodes the files that users name.
- `toml_scanner` records the line of each key, and `documents` parses a file or a mapping into plain tables.
- `tables` has `Table`, the pydantic base class of every table, and `schema` inspects the types of its fields.
- `validation` checks plain tables against such a class, and `messages` words what is wrong.
"""
