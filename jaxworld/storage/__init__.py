"""The files that jaxworld writes and reads: checkpoints, recordings, videos and pictures.

- `checkpoints/`: `jw.save` and `jw.load`, for any pytree.
- `recordings/`: `jw.Recorder` and `jw.Recording`, for offline datasets of episodes.
- `pretrained`: the checkpoints that ship with the package.
- `media`: frames as .mp4, .gif and .png files.
- `notebooks`: how a notebook displays frames, rollouts and states, with the help of `kind_names`.
- `atomic`: writes that survive a crash, and checks of paths.
- `versions`: format versions and migrations.
"""
