"""What a worker process imports as it starts."""

import os
from contextlib import closing
from pathlib import Path

from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.workers import WorkerEnvs


def test_a_worker_runs_no_file_of_the_working_folder(monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    Path("pickle.py").write_text("open('ran', 'w').close()")
    with closing(WorkerEnvs(EnvConfig(id="CartPole-v1", workers=1), 1)) as envs:
        assert envs.reset([0]).shape[0] == 1
    assert not Path("ran").exists() and "PYTHONSAFEPATH" not in os.environ
