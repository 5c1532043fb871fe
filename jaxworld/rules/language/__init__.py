"""The rule language: text is checked into a static tree, which is traced into masked array updates."""
