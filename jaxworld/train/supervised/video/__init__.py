"""Training for the networks that generate or read frames.

- `renderer`: the loss of `NeuralRenderer`.
- `phases`: the clips and the training phases of every video model.
- `warping_model`, `action_model`: the losses of `WarpingVideoModel` and of `VideoModel`.
- `state_encoding`: fits the state encoder of a state-conditioned video model.
- `judges`: the dataset and the losses of the judges.
- `config`: the settings that the diffusion models share.
- `dataset`: samples clips of consecutive frames.
- `augmentation`: changes to colours, blur and noise.
"""
