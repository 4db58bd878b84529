"""Tianshou, with its own wrappers and networks. It collects and updates as its trainer does, with no logging."""

import math
from functools import partial
from typing import Any

import gymnasium
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, ShmemVectorEnv
from tianshou.env.atari.atari_network import DQNet, ScaledObsInputActionReprNet
from tianshou.env.atari.atari_wrapper import frame_stack_buffer_options, wrap_deepmind
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step, torch_train_mode

from benchmarking.work import EPSILON, LEARNING_RATE, TARGET_EVERY, Setting, Work


def _make_env(work: Work) -> Any:
    if work.is_atari:
        return wrap_deepmind(gymnasium.make(f"ale_py:{work.env}"), episode_life=False)
    return gymnasium.make(work.env)


class TianshouTrainer:
    """Its DQN does not clip gradients, which spares it a little work."""

    def __init__(self, work: Work, setting: Setting, device: str, warm_up_steps: int) -> None:
        torch.set_num_threads(setting.threads)
        self.description = f"{setting}, fp32"
        self._work = work
        self._steps_at_a_time = math.lcm(setting.envs, work.update_every)
        vector = ShmemVectorEnv if setting.subprocesses else DummyVectorEnv
        self._envs = vector([partial(_make_env, work)] * setting.envs)
        with _make_env(work) as env:
            shape, actions = env.observation_space.shape, env.action_space
        if work.is_atari:
            network = ScaledObsInputActionReprNet(DQNet(*shape, int(actions.n)))
        else:
            network = Net(state_shape=shape, action_shape=int(actions.n), hidden_sizes=work.hidden)
        self._algorithm = DQN(
            policy=DiscreteQLearningPolicy(model=network, action_space=actions, eps_training=EPSILON),
            optim=AdamOptimizerFactory(lr=LEARNING_RATE),
            target_update_freq=TARGET_EVERY // work.update_every,
            is_double=False,
            huber_loss_delta=1.0,
        ).to(device)
        storage = frame_stack_buffer_options(4) if work.is_atari else {}
        self._replay = VectorReplayBuffer(work.capacity, setting.envs, **storage)
        self._collector = Collector(self._algorithm, self._envs, self._replay, exploration_noise=True)
        self._collector.reset()
        self._collector.collect(n_step=warm_up_steps // setting.envs * setting.envs, random=True)

    def train(self, steps: int) -> int:
        updates = 0
        with policy_within_training_step(self._algorithm.policy):
            for _ in range(steps // self._steps_at_a_time):
                self._collector.collect(n_step=self._steps_at_a_time)
                with torch_train_mode(self._algorithm):
                    for _ in range(self._steps_at_a_time // self._work.update_every):
                        self._algorithm.update(self._replay, self._work.batch_size)
                        updates += 1
        return updates

    def close(self) -> None:
        self._envs.close()
