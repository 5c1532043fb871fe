"""Monsters.

- `behaviour`: the state machine that every monster follows. `steering` finds its steps.
- `goals`: whom it hates, and its patrol route.
- `charging`, `summoning`, `resurrection`: abilities that only some kinds have, each a stage of its own.
"""
