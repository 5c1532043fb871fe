"""A latent video diffusion transformer, used both as a neural renderer and as an action-conditioned world model.

- `renderer`: `NeuralRenderer`, which draws RGB frames from depth and segmentation.
- `model`: `VideoModel`, which generates frames from actions.
- `transformer`: the network of both, with `attention` and its output layer, `pixel_head`.
- `tokenizer`: frames to latents and back.
- `diffusion`: the noise schedule and the sampler.
- `frame_conditioning`, `action_conditioning`, `state_conditioning`: the inputs that the network is conditioned on.
- `forecasting`: a small network that predicts the next state for a state-conditioned model.
- `lora`: low-rank adapters for fine-tuning.
"""
