"""Proximal policy optimisation, with the simulator and the learner in one program."""
