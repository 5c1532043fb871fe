"""Diffusion models that generate frames: two action-conditioned video models, and PlayGen2's renderer.

- `base`: what the video models share. `checks` has the checks of frames that they share with the renderers.
- `warping_model`: `WarpingVideoModel`, which warps its previous frame, with its networks in `warping_network`.
- `outcomes`: the rewards and endings of that model. `world`: that model as a `World`.
- `whitening`: the colour space in which it can work.
- `model`: `VideoModel`, and `renderer`: `NeuralRenderer`. Both are a `transformer`, with `attention` and
  a `pixel_head`.
- `tokenizer`: frames to latents and back. `sampling` blurs images and samples them between pixels.
- `diffusion`: the noise schedule and the sampler.
- `frame_conditioning`, `action_conditioning`, `state_conditioning`: the inputs that a network is conditioned on.
- `forecasting`: a small network that predicts the next state for a state-conditioned model.
- `lora`: low-rank adapters for fine-tuning.
"""
