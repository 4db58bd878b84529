"""Run directories with chosen scores, which nothing was trained for."""

import json
from pathlib import Path

from helpers import config_of, untrained_policy

from dqn_cli import user_code
from dqn_cli.config.budget import file_values
from dqn_cli.envs.factory import protocol
from dqn_cli.experiments.running import scheduler
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import write_policy
from dqn_cli.runs.record import RunRecord, Verdict
from dqn_cli.user_code import all_code, code_hashes


def write_runs(folder, scores, *overrides, first_seed=0, **record):
    """Runs whose best evaluation is 1,000 and whose closing ones are `scores`."""
    user_code.reload_if_changed([])
    base = config_of("env=CartPole-v1", "steps=100", *overrides)
    for seed, score in enumerate(scores, first_seed):
        write_run(Path(folder, str(seed)), base.model_copy(update={"seed": seed}), score, **record)


def write_run(path, config, score, **record):
    """In place of a score, it takes an offline run's verdict or the status of an unfinished run."""
    if isinstance(score, Verdict | str):
        score, record = 0, record | {"verdict" if isinstance(score, Verdict) else "status": score}
    end, run = record.get("step", config.steps), RunDirectory(path)
    facts = {"status": "finished", "step": end, "updates": 1, "seconds": 1, "checkpoint_step": end, "target_met": None}
    origin = {"env": config.env.id, "protocol": protocol(config.env), "preset": None, "init_from": None}
    machine = {"device": "cpu", "precision": "fp32", "threads": 1, "ranks": 1, "versions": {}, "hardware": {}}
    run.path.mkdir(parents=True, exist_ok=True)
    # JSON is YAML too, and far quicker to write.
    run.config.write_text(json.dumps(file_values(config)))
    run.write_record(RunRecord(**facts | origin | machine | record))
    if not config.env.exists:
        return
    run.evaluations.write_text(f"step,mean,std,episodes,seconds\n50,1000,0,1,30\n{end},{score},0,1,60\n")
    run.episodes.write_text(f"step,return,length,seconds\n10,0,1,6\n{end},{score},1,60\n10")
    if hashes := code_hashes(all_code(config)):
        write_policy(run.last_policy, untrained_policy(config, end, hashes))


def pretend(monkeypatch, score):
    """Has sweeps and searches write each run as `score` of its config says. Returns the configs, as they are run."""
    started = []

    def work_through(self, runs, *_):
        for run in runs:
            started.append(run.job.config)
            write_run(run.task.run_dir, run.job.config, score(run.job.config))
            yield self._end(run, None)

    monkeypatch.setattr(scheduler.Scheduler, "work_through", work_through)
    return started


def names_in(outcome):
    return [group["name"] for group in outcome.json["groups"]]
