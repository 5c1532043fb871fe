"""Training for the networks that generate or read frames.

- `renderer`: the loss of `NeuralRenderer`.
- `action_model`: the loss and the training phases of `VideoModel`.
- `state_encoding`: fits the state encoder of a state-conditioned video model.
- `judges`: the dataset and the losses of the judges.
- `config`: the settings that the renderer and the video model share.
- `dataset`: samples clips of consecutive frames.
- `augmentation`: changes to colours, blur and noise.
"""
