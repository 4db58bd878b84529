"""`dqn tune`, with its runs in threads of this process so that there can be many."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import QUICK, names, sets
from made_up_runs import pretend

import dqn_cli
from dqn_cli.experiments.running import scheduler
from dqn_cli.experiments.tuning import tuner
from dqn_cli.experiments.tuning.search_space import SearchSpace
from dqn_cli.runs.directory import RunDirectory

# Each step pays the reward that is being tuned, so the best config is known.
BASE = (
    *QUICK,
    "env={id: Counter-v0, kwargs: {length: 2, reward: 0}}",
    "device=cpu",
    "steps=48",
    "eval={every: 16, episodes: 1}",
)
TUNE = ("tune", "--out", "out", "--space", "space.yaml", *sets(*BASE))


class InThreads(dqn_cli.Callback):
    """One run at a time. Each waits after an evaluation until the tuner has had a look."""

    jobs = slots = 1

    def __init__(self, *_):
        self.pool, self.futures, self.looks, self.stopping = ThreadPoolExecutor(1), {}, threading.Semaphore(0), False

    def start(self, task):
        self.stopping = False
        self.futures[task] = self.pool.submit(dqn_cli.train, task.config_file, task.run_dir, [self])

    def on_evaluation(self, view):
        self.looks = threading.Semaphore(0)
        assert self.looks.acquire(timeout=60) and self.looks.acquire(timeout=60)
        if self.stopping:
            view.stop()

    def stop(self, task):
        self.stopping = True

    def collect(self):
        self.looks.release()
        return {
            task: self.futures.pop(task).result() and None for task in list(self.futures) if self.futures[task].done()
        }

    def close(self):
        self.pool.shutdown()


@pytest.fixture(autouse=True)
def _quick(_in_scratch_folder, monkeypatch):
    monkeypatch.setattr(scheduler, "LocalExecutor", InThreads)
    monkeypatch.setattr(scheduler, "SECONDS_BETWEEN_LOOKS", 0.005)
    Path("space.yaml").write_text("env.kwargs.reward: {low: 1.0, high: 9}\nnetwork:\n  hidden: [[4], [4, 4]]")


@pytest.fixture
def untrained(monkeypatch):
    """For tests of the search's own files."""
    monkeypatch.setattr(tuner, "CONFIRMING_SEEDS", 1)
    pretend(monkeypatch, lambda config: config.env.kwargs["reward"])


def statuses():
    return {
        path.parent.name: RunDirectory(path.parent).read_record().status
        for path in Path("out/trials").glob("*/run.json")
    }


def test_it_prunes_writes_the_best_config_and_confirms_it_on_fresh_seeds(dqn):
    outcome = dqn(*TUNE, "--trials", 9)
    trials = {name: dqn_cli.load_config(f"out/trials/{name}.yaml") for name in statuses()}
    best = dqn_cli.load_config("out/best.yaml")
    assert (outcome.status, len(trials)) == (0, 9)
    assert best.env.kwargs["reward"] == max(config.env.kwargs["reward"] for config in trials.values())
    assert names(outcome.out, f"fresh {2 * best.env.kwargs['reward']:.6g}") and names(outcome.out, "given 0")
    pruned = [name for name, status in statuses().items() if status == "interrupted"]
    assert len(pruned) == outcome.err.count("pruned") > 0
    assert [file for name in pruned for file in Path("out/trials", name, "checkpoints").iterdir()] == []
    fresh = {dqn_cli.load_config(path).seed for path in Path("out/confirm").glob("*/*.yaml")}
    assert (len(fresh), fresh & {config.seed for config in trials.values()}) == (3, set())


@pytest.mark.posix
def test_a_stopped_search_resumes_its_trial_and_does_not_repeat_itself(dqn, monkeypatch):
    start = InThreads.start

    def start_and_interrupt(self, task):
        start(self, task)
        if task.name == "Trial 1":
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(InThreads, "start", start_and_interrupt)
        assert dqn(*TUNE, "--trials", 3).status == 143
    assert statuses() == {"trial-0": "finished", "trial-1": "interrupted"}
    monkeypatch.setattr(tuner, "CONFIRMING_SEEDS", 1)
    assert names(dqn(*TUNE, "--trials", 3).err, "Resuming 16")
    assert statuses() == dict.fromkeys(["trial-0", "trial-1", "trial-2"], "finished")
    assert len({dqn_cli.load_config(f"out/trials/{name}.yaml").env.kwargs["reward"] for name in statuses()}) == 3
    assert names(dqn(*TUNE, "--trials", 3, *sets("learner.gamma=0.5")).refusal, "out config --out")


def test_a_range_is_of_whole_numbers_where_its_key_is():
    Path("space.yaml").write_text("learner: {gamma: {low: 0, high: 1}, target_every: {low: 1e2, high: 1e4, log: true}}")
    kinds = [type(each).__name__ for each in SearchSpace(Path("space.yaml")).distributions.values()]
    assert kinds == ["FloatDistribution", "IntDistribution"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "space.yaml key"),
        ("optimizer.lr: 0.1", "space.yaml:1 optimizer.lr choices"),
        ("optimizer.lr: {low: 1, high: 0}", "optimizer.lr low high"),
        ("optimizer.lr: {low: 0, high: 1, log: true}", "optimizer.lr log 0"),
        ("\nlearner.gama: [0.9]", "space.yaml:2 learner.gama learner.gamma"),
        ("learner.gamma: {low: 0.5, high: 2}", "learner.gamma 1"),
        ("seed: [1, 2]", "space.yaml:1 seed"),
    ],
)
def test_a_bad_space_is_refused_before_anything_starts(dqn, text, cause):
    Path("space.yaml").write_text(text)
    assert names(dqn(*TUNE, "--trials", 1).refusal, cause)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "change", [lambda log: log + b'{"op_code": 4, "wor', lambda log: b"\xef\xbb\xbf" + log.replace(b"\n", b"\r\n")]
)
def test_a_search_continues_from_a_journal_that_was_cut_off_or_saved_by_an_editor(dqn, untrained, change):
    dqn(*TUNE, "--trials", 1)
    Path("out/study.jsonl").write_bytes(change(Path("out/study.jsonl").read_bytes()))
    assert dqn(*TUNE, "--trials", 2, "--set", "label=mine").status == 0
    assert statuses() == {"trial-0": "finished", "trial-1": "finished"}


@pytest.mark.parametrize("line", [bytes(9), b"{}", b"[]"])
def test_a_damaged_journal_is_named_and_kept(dqn, line):
    Path("out").mkdir()
    Path("out/study.jsonl").write_bytes(content := line + b"\n{}\n")
    (refusal,) = dqn(*TUNE, "--trials", 1).refusal.splitlines()
    assert names(refusal, "study.jsonl damaged") and Path("out/study.jsonl").read_bytes() == content


def test_a_trial_whose_log_is_damaged_fails_and_the_search_goes_on(dqn, monkeypatch):
    monkeypatch.setattr(tuner, "CONFIRMING_SEEDS", 1)
    pretend(monkeypatch, lambda config: float("nan") if config.seed == 0 else 1)
    outcome = dqn(*TUNE, "--trials", 2)
    assert outcome.status == 0 and names(outcome.err, "evaluations.csv damaged")
    assert Path("out/confirm/trial-1").is_dir()


def test_a_search_that_began_under_other_defaults_says_so(dqn, untrained):
    dqn(*TUNE, "--trials", 1)
    assert "Warning" not in dqn(*TUNE, "--trials", 1).err
    stored = Path("out/trials/trial-0/config.yaml")
    stored.write_text(stored.read_text().replace('"gamma": 0.99', '"gamma": 0.5'))
    assert names(dqn(*TUNE, "--trials", 1).err, "Warning learner.gamma 0.99 0.5")


def test_a_search_whose_trials_were_all_refused_starts_afresh_with_a_mended_command(dqn, monkeypatch):
    def refuse(self, runs, *_):
        return (self._end(run, "The time is too short.") for run in runs)

    monkeypatch.setattr(scheduler.Scheduler, "work_through", refuse)
    assert dqn(*TUNE, "--trials", 2).status == 1
    started = pretend(monkeypatch, lambda _: 1)
    monkeypatch.setattr(tuner, "CONFIRMING_SEEDS", 1)
    assert dqn(*TUNE, "--trials", 2, *sets("steps=64")).status == 0
    assert [config.steps for config in started] == [64] * 4


def test_a_search_on_a_log_alone_scores_each_run_by_the_verdict_that_it_stored(dqn, monkeypatch):
    monkeypatch.setattr(tuner, "CONFIRMING_SEEDS", 1)
    dqn_cli.record(lambda _: 0, "log.npz", 20, env="CartPole-v1", epsilon=1)
    Path("space.yaml").write_text("data.weight: [0.5]")
    outcome = dqn(*TUNE[:5], "--trials", 1, *sets(*QUICK, "data.path=log.npz", "steps=8", "device=cpu"))
    verdict = RunDirectory(Path("out/trials/trial-0")).read_record().verdict
    assert outcome.status == 0 and names(outcome.out, f"search {verdict.gain:,.6g}")
    # So short a log covers no policy.
    assert not verdict.covered and names(outcome.out, "not confirm cover")
