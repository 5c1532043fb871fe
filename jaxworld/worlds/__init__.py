"""Makes a `World` from a built-in name or a file.

- `make` has `jw.make` and declares its options.
- `catalogue` says what a name or a path stands for, and `sources` reads it, with all that it extends, into a
  `WorldSpec`, which `spec` defines. `library` adds Doom's kinds, weapons and specials to the world's own.
- `formats` parses files, `doom` interprets a WAD's map and `generators` makes levels. All produce the `Level` of
  `level`, and `build` turns a spec and its levels into arrays and stages, with pictures from `art`.
  `contents` lists the starts, things and tagged places of all levels.
- `describe` reports what a world holds, and `task_files` finds the ViZDoom task that it comes from.
- `recorded` makes the world of a recording again, and `recorded_files` finds that world's files.
"""
