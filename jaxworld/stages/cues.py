"""The moments in a clip at which an entity or a weapon does something."""

import enum


class Cue(enum.IntEnum):
    NONE = 0
    LOOK = 1  # for a player to hunt
    STRIDE = 2  # attack if it can, else take a step
    FACE = 3  # turn to the target
    ATTACK = 4
    AGAIN = 5  # go on attacking if there is still cause
    END = 6
