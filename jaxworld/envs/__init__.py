"""jaxworld's worlds behind the interfaces of RL libraries.

- `env`, `spaces`: `jw.Env`, a functional environment in gymnax's style, and its spaces.
- `collect`: `jw.collect`, a rollout that returns observations, actions, rewards and endings.
- `observer`: the `observe` argument of those two.
- `gymnax_env`: `jw.Env` as an environment of gymnax itself.
- `gymnasium_env`, `registration`: Gymnasium's single and vector environments, and their ids.
- `pettingzoo_env`: PettingZoo's parallel environment.
- `env_core`: what the Gymnasium and PettingZoo environments share: options, endings and seeding.
- `settings`: reads their world and observations from a source, its .cfg and keywords.
- `actions`, `observations`: the spaces of ViZDoom's wrapper, and its encodings of depth and labels.
- `world_batch`: the compiled batch of worlds underneath them.
- `game_variables`: ViZDoom's game variables.
"""
