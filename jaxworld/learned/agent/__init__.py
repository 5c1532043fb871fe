"""The agent: a trained policy.

- `agent`: `Agent`, which holds the weights and samples actions.
- `network`: the policy network and its encoders.
- `actions`: discrete action sets, groups of them, and continuous actions.
- `distributions`: the distributions over actions that the network's output stands for.
- `observations`: a user's observation function, and frame stacking.
- `features`: the observation vector for agents that read the state instead of pixels.
- `user_encoder`: a user's Flax module as the network's encoder.
- `user_code`: how an agent refers to a user's function or Flax module, which a checkpoint cannot hold.
"""
