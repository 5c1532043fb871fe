"""Doom's own data, and what the numbers in a WAD's map mean.

`levels` turns a parsed map into a `Level`, by numbers.toml, and `specials` translates its line and sector specials, by
specials.toml. The folder `library` defines Doom's kinds, weapons and specials, `actors` turns ZDoom's classes and
DECORATE into kinds, and `tasks` has the ports of ViZDoom's tasks.
"""
