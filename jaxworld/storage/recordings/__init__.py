"""Recordings: offline datasets of episodes, stored as a zarr group. docs/recordings.md has the format.

- `writer` and `reader`: `jw.Recorder` and `jw.Recording`.
- `windows`: shuffled batches of consecutive rows, for training sequence models.
- `states`: converts `State`s and `Action`s to a recording's fields, and back.
- `summary`: the statistics that `jaxworld info` prints.
- `fields`, `metadata` and `store`: an episode's arrays, the group's attributes, and TensorStore.
- `importing`: makes a recording from videos that each have a table of actions. `tables` and `json_tables` read such a
  table, `cells` parses its numbers, and `columns` and `gf_minecraft` map its columns to fields.
"""
