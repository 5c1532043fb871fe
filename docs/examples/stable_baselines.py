"""Trains Stable-Baselines3's PPO here, and scores it here and in ViZDoom through the same Gymnasium calls."""

import gymnasium
import numpy as np
import vizdoom.gymnasium_wrapper  # noqa: F401 (registers ViZDoom's ids)
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import jaxworld  # noqa: F401 (registers ours)

HEIGHT, WIDTH = 24, 32


def small(env):
    """The screen alone, as a flat vector of HEIGHT x WIDTH samples."""

    def sample(observation):
        step = len(observation["screen"]) // HEIGHT
        return observation["screen"][step // 2 :: step, step // 2 :: step].astype(np.float32).ravel() / 255

    space = gymnasium.spaces.Box(0, 1, (HEIGHT * WIDTH * 3,), np.float32)
    return gymnasium.wrappers.TransformObservation(env, sample, space)


# Both draw the frame at the same size and shrink it alike. A frame drawn at 24x32 would sample other texels.
def ours():
    return small(gymnasium.make("jaxworld/DoomBasic-v0", frame_skip=4))


def real():
    return small(gymnasium.make("VizdoomBasic-v1", frame_skip=4))


if __name__ == "__main__":
    worlds = VecNormalize(make_vec_env(ours, 8, seed=0), gamma=0.95)
    model = PPO("MlpPolicy", worlds, n_steps=128, batch_size=256, n_epochs=4, gamma=0.95, seed=0).learn(200_000)
    for name, make in (("jaxworld", ours), ("ViZDoom", real)):
        env = VecNormalize(make_vec_env(make, seed=1000), training=False, norm_reward=False)
        env.obs_rms = worlds.obs_rms
        mean, spread = evaluate_policy(model, env, n_eval_episodes=100, deterministic=False)
        print(f"{name}: mean return of 100 episodes {mean:.1f} ± {spread / 10:.1f}")
        env.close()
