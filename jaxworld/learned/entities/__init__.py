"""Learned stages for the entities: how they move, and what happens to them.

- `motion`: `LearnedEntities`, which moves every entity but the players.
- `events`: `LearnedEvents`, which predicts damage, spawns, deaths, rewards and the end of an episode.
- `event_networks`: the two networks of the events stage.
- `interactions`: what couples a shot to its victim, and an item to the player who takes it.
- `features`: what one entity observes.
- `layers`: the layers that both stages' networks use.
- `sampling`: autoregressive sampling of a network's outputs, and teacher forcing to train them.
"""
