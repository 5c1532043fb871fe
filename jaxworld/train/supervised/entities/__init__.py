"""Training for the stages in `jaxworld.learned.entities`.

- `episode`: reads a recorded episode, and infers what ViZDoom does not record.
- `dataset`: samples the examples to keep in memory, each of them one entity in one tick.
- `motion`: the targets and the loss of `LearnedEntities`.
- `events`: the targets and the loss of `LearnedEvents`.
- `interactions`: the further inputs with which that stage learns shots and pickups.
"""
