"""PPO in PyTorch over a Gymnasium vector environment. Only `make_envs` knows of jaxworld."""

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import vector
from torch import nn
from torch.distributions import Categorical

import jaxworld  # noqa: F401 (registers the ids)

NUM_ENVS = 32
HORIZON = 32
EPOCHS = 4
MINIBATCHES = 4
LEARNING_RATE = 5e-4
GAMMA = 0.95
GAE_LAMBDA = 0.95
CLIP = 0.2
ENTROPY_WEIGHT = 0.01


def make_envs(num_envs, env_id="jaxworld/DoomBasic-v0", frame_skip=4, resolution=(18, 24)):
    return gymnasium.make_vec(env_id, num_envs, frame_skip=frame_skip, resolution=resolution)


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent(nn.Module):
    """An actor and a critic over the screen's pixels, which it centres on the mean of a first batch of screens."""

    def __init__(self, screens, num_actions):
        super().__init__()
        pixels = torch.as_tensor(screens).flatten(1).float()
        self.register_buffer("mean", pixels.mean(0))
        self.actor = mlp(pixels.shape[1], num_actions)
        self.critic = mlp(pixels.shape[1], 1)

    def forward(self, screens):
        pixels = (screens.flatten(1).float() - self.mean) / 32
        return Categorical(logits=self.actor(pixels)), self.critic(pixels)[:, 0]


def train(envs, steps, seed):
    torch.manual_seed(seed)
    envs = vector.NormalizeReward(envs, GAMMA)
    observation, _ = envs.reset(seed=seed * envs.num_envs)
    agent = Agent(observation["screen"], envs.single_action_space.n)
    optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE, eps=1e-5)
    done = np.zeros(envs.num_envs, bool)

    for _ in range(steps // (HORIZON * envs.num_envs)):
        rows = []
        with torch.no_grad():
            for _ in range(HORIZON):
                screens = torch.as_tensor(observation["screen"])
                policy, value = agent(screens)
                action = policy.sample()
                is_real = ~done  # the step after an episode's end only resets the environment
                observation, reward, terminated, truncated, _ = envs.step(action.numpy())
                done = terminated | truncated
                row = screens, action, policy.log_prob(action), value, reward.astype("f4"), terminated, done, is_real
                rows.append(map(torch.as_tensor, row))
            last_value = agent(torch.as_tensor(observation["screen"]))[1]
        screens, actions, log_probs, values, *outcomes, is_real = map(torch.stack, zip(*rows, strict=True))
        advantages = estimate_advantages(values, last_value, *outcomes)
        batch = [field[is_real] for field in (screens, actions, log_probs, advantages, advantages + values)]
        for _ in range(EPOCHS):
            for indices in torch.randperm(len(batch[0])).chunk(MINIBATCHES):
                optimizer.zero_grad()
                loss(agent, *(field[indices] for field in batch)).backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                optimizer.step()
    return agent


def estimate_advantages(values, next_value, rewards, terminated, done):
    advantages = torch.zeros_like(values)
    advantage = 0
    for step in reversed(range(len(values))):
        td_error = rewards[step] + GAMMA * next_value * ~terminated[step] - values[step]
        advantage = td_error + GAMMA * GAE_LAMBDA * advantage * ~done[step]
        advantages[step] = advantage
        next_value = values[step]
    return advantages


def loss(agent, screens, actions, old_log_probs, advantages, targets):
    policy, values = agent(screens)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    ratio = (policy.log_prob(actions) - old_log_probs).exp()
    policy_loss = -torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
    return policy_loss + 0.5 * (values - targets).square().mean() - ENTROPY_WEIGHT * policy.entropy().mean()


@torch.no_grad()
def evaluate(agent, envs, seed):
    """Returns the return of each environment's first episode."""
    observation, _ = envs.reset(seed=seed)
    returns = np.zeros(envs.num_envs)
    is_playing = np.ones(envs.num_envs, bool)
    while is_playing.any():
        action = agent(torch.as_tensor(observation["screen"]))[0].sample()
        observation, reward, terminated, truncated, _ = envs.step(action.numpy())
        returns += reward * is_playing
        is_playing &= ~(terminated | truncated)
    return returns


if __name__ == "__main__":
    agent = train(make_envs(NUM_ENVS), steps=100_000, seed=0)
    returns = evaluate(agent, make_envs(256), seed=1_000_000)
    print(f"mean return of {len(returns)} episodes: {returns.mean():.1f} ± {returns.std() / len(returns) ** 0.5:.1f}")
