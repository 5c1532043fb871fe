"""Recordings: offline datasets of episodes, stored as a zarr group. docs/recordings.md has the format.

- `writer` and `reader`: `jw.Recorder` and `jw.Recording`.
- `windows`: shuffled batches of consecutive rows, for training sequence models.
- `datasets`: random access to windows, and what else Grain and PyTorch's DataLoader need.
- `action_index`: numbers each action by its place in a list of actions.
- `exporting`: writes a recording for other libraries, as `array_record_export` and `hdf5_export` lay it out.
  `export_source` has what those two share.
- `states`: converts `State`s and `Action`s to a recording's fields, and back.
- `summary`: the statistics that `jaxworld info` prints.
- `fields`, `metadata` and `store`: an episode's arrays, the group's attributes, and TensorStore. `folder` reads a local
  recording without TensorStore.
- `importing`: makes a recording from videos that each have a table of actions. `tables` and `json_tables` read such a
  table, `cells` parses its numbers, and `columns` and `gf_minecraft` map its columns to fields.
"""
