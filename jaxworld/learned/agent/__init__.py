"""The agent: a trained policy over a discrete set of actions.

- `agent`: `Agent`, which holds the weights and samples actions.
- `network`: the policy network and its image encoders.
- `actions`: discrete action sets.
- `features`: the observation vector for agents that read the state instead of pixels.
"""
