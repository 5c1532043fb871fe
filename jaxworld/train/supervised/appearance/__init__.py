"""Trains `MemoryRenderer`.

- `dataset` pairs recorded frames with what the simulator draws for their states.
- `index` decides which places and sprites are remembered, and gives each its rows.
- `model` has the settings and the loss.
- `calibration` fits how unknown places are drawn.
"""
