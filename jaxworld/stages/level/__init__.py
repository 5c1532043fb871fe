"""What the level itself does.

- `triggers`: finds the specials that are activated in a tick.
- `movers`, `teleports_and_exits`: carry them out.
- `hazards`: floors that do damage.
"""
