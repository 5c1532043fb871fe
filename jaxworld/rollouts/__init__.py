"""Runs policies in worlds.

- `transition`: one agent step, with action repeat and autoreset. Every loop that plays a world goes through it.
- `rollout`: `jw.rollout`, which steps a batch of worlds in one compiled loop. `jw.collect` runs the same loop.
- `policies`: one interface over policy functions, agents and action sequences.
- `scripted`: a random and a rule-based player that run in both jaxworld and ViZDoom.
- `user_functions`: passes a user's function or object to `jit` without ever running a stale program, and
  reports its failures.
"""
