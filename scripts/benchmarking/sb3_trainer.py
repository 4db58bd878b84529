"""Stable-Baselines3, with its own wrappers and policies."""

from typing import Any

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from benchmarking.work import CLIP_NORM, EPSILON, LEARNING_RATE, TARGET_EVERY, Setting, Work


class Sb3Trainer:
    def __init__(self, work: Work, setting: Setting, device: str, warm_up_steps: int) -> None:
        torch.set_num_threads(setting.threads)
        self.description = f"{setting}, fp32"
        network: dict[str, Any]
        vector = {"vec_env_cls": DummyVecEnv}
        if setting.subprocesses:
            vector = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
        if work.is_atari:
            games = make_atari_env(
                f"ale_py:{work.env}",
                setting.envs,
                seed=0,
                wrapper_kwargs={"terminal_on_life_loss": False},
                **vector,
            )
            self._envs = VecFrameStack(games, 4)
            policy, network = "CnnPolicy", {"features_extractor_kwargs": {"features_dim": work.hidden[0]}}
        else:
            self._envs = make_vec_env(work.env, setting.envs, seed=0, **vector)
            policy, network = "MlpPolicy", {"net_arch": list(work.hidden)}
        self._model = DQN(
            policy,
            self._envs,
            learning_rate=LEARNING_RATE,
            buffer_size=work.capacity,
            learning_starts=warm_up_steps,
            batch_size=work.batch_size,
            # It counts steps of the whole vector.
            train_freq=max(work.update_every // setting.envs, 1),
            gradient_steps=max(setting.envs // work.update_every, 1),
            target_update_interval=TARGET_EVERY,
            exploration_initial_eps=EPSILON,
            exploration_final_eps=EPSILON,
            max_grad_norm=CLIP_NORM,
            policy_kwargs=network,
            seed=0,
            device=device,
        )
        self._model.learn(warm_up_steps)

    def train(self, steps: int) -> int:
        before = self._model._n_updates
        self._model.learn(steps, reset_num_timesteps=False)
        return int(self._model._n_updates - before)

    def close(self) -> None:
        self._envs.close()
