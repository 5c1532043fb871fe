"""What the level itself does.

- `triggers`: finds the specials that are activated in a tick.
- `movers`, `teleports_and_exits`: carry them out.
- `sector_changes`: the calls with which scripts and rules change sectors. `plane_motion` carries out their moves.
- `hazards`: floors that do damage.
"""
