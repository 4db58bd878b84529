"""Kills, damage, full disks and second writers."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, curves, has_logged_past, names, outcome_of, read_csv, sets, spawn, wait_until
from hypothesis import given
from hypothesis.extra import numpy as arrays

from dqn_cli.runs import state_files
from dqn_cli.runs.checkpoints import Checkpoints, damage_in
from dqn_cli.runs.state_files import read_state, write_state
from dqn_cli.runs.versions import FORMAT_VERSION
from dqn_cli.training.loop import Loop

SETTINGS = sets(*QUICK, "learner.update_every=8", "eval={every: 250, episodes: 2}", "checkpoint.every=1000")
HORIZONS = sets("exploration.decay_steps=400", "replay.beta_steps=400", "optimizer.decay_steps=400")
TRAIN = ("train", "--env", "CartPole-v1", "--device", "cpu", "--steps", 2000, *SETTINGS, *HORIZONS, "--run-dir")
# Goes on for as long as a test may take to interfere, and takes no checkpoint meanwhile.
UNSAVED = ("--steps", "1e6", *sets("checkpoint.every=0"))


@pytest.fixture
def unbroken(dqn):
    assert dqn(*TRAIN, "unbroken").status == 0
    return outcome_of("unbroken")


def checkpoint_names(run):
    return sorted(path.name for path in Path(run, "checkpoints").iterdir())


def crash_at(step, dqn, monkeypatch, *arguments):
    def advance(loop):
        if loop.step >= step:
            raise MemoryError
        return real(loop)

    real = Loop.advance
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "advance", advance)
        with pytest.raises(MemoryError):
            dqn(*TRAIN, "run", *arguments)


@pytest.mark.slow
def test_a_second_writer_is_kept_out_and_after_a_kill_the_logs_roll_back_to_one_series(dqn, unbroken):
    dqn(*TRAIN, "run", "--steps", 1000)
    process = spawn(*TRAIN, "run", *UNSAVED)
    wait_until(lambda: has_logged_past("run", 1500), process)
    try:
        assert names(dqn(*TRAIN, "run").refusal, "Another --run-dir")
    finally:
        process.kill()
        process.communicate()
    resumed = dqn(*TRAIN, "run", "--json")
    assert resumed.json["resumed_from_step"] == 1000
    assert names(resumed.err, "1,000 step-1000")
    assert [step for step, _ in curves("run")["eval/return"]] == [252, 500, 752, 1000, 1252, 1500, 1752, 2000]
    np.testing.assert_equal(outcome_of("run"), unbroken)


def test_the_policies_roll_back_too(dqn, monkeypatch):
    # Every evaluation of this environment ties, so each is the new best.
    env = sets("env.kwargs.length=3")
    crash_at(1800, dqn, monkeypatch, "--env", "Counter-v0", *env)
    assert dqn("eval", "--checkpoint", "run", "--json").json["step"] == 1752
    assert dqn("train", "--resume", "run", "--steps", 1000).status == 0
    for name in ("best", "last"):
        assert dqn("eval", "--checkpoint", f"run/{name}.safetensors", "--json").json["step"] == 1000
    assert read_csv(Path("run/evaluations.csv"))[-1]["step"] == 1000


def test_a_run_that_died_before_its_first_checkpoint_starts_again_from_the_same_weights(dqn, monkeypatch, cartpole_run):
    crash_at(600, dqn, monkeypatch, "--init-from", cartpole_run)
    assert names(dqn("train", "--resume", "run").err, "checkpoint step 0")
    dqn(*TRAIN, "unbroken", "--init-from", cartpole_run)
    np.testing.assert_equal(outcome_of("run"), outcome_of("unbroken"))


@pytest.mark.parametrize(
    "name", ["manifest.json", "state.json", "arrays.lz4blocks", "policy.safetensors", "best.safetensors"]
)
@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_any_harm_to_any_file_is_noticed(cartpole_run, name, harm):
    shutil.copytree(cartpole_run / "checkpoints", "checkpoints")
    (checkpoint,) = Checkpoints(Path("checkpoints")).newest_first()
    assert damage_in(checkpoint.path) is None
    content = bytearray((checkpoint.path / name).read_bytes())
    (checkpoint.path / name).unlink()
    if harm == "flip":
        content[len(content) // 2] ^= 1
    if harm != "delete":
        (checkpoint.path / name).write_bytes(content[:-10] if harm == "cut" else content)
    assert damage_in(checkpoint.path)


def test_a_damaged_newest_checkpoint_is_set_aside_and_the_one_before_is_used(dqn, unbroken):
    dqn(*TRAIN, "run", "--steps", 1500)
    Path("run/checkpoints/step-1500/arrays.lz4blocks").write_bytes(b"")
    assert names(dqn("eval", "--checkpoint", "run/checkpoints/step-1500").refusal, "step-1500 damaged")
    resumed = dqn(*TRAIN, "run", "--json")
    assert resumed.json["resumed_from_step"] == 1000
    assert names(resumed.err, "step-1500 damaged")
    assert checkpoint_names("run") == ["damaged-step-1500", "step-1000", "step-2000"]
    np.testing.assert_equal(outcome_of("run"), unbroken)


def test_a_run_with_no_good_checkpoint_left_is_not_overwritten(dqn):
    dqn(*TRAIN, "run", "--steps", 500)
    best = Path("run/best.safetensors").read_bytes()
    Path("run/checkpoints/step-500/state.json").unlink()
    assert names(dqn(*TRAIN, "run").refusal, "state.json missing")
    shutil.rmtree("run/checkpoints")
    assert names(dqn(*TRAIN, "run").refusal, "500 checkpoints --init-from")
    assert Path("run/best.safetensors").read_bytes() == best


@pytest.mark.parametrize("name", ["run.json", "checkpoints/step-100/manifest.json"])
def test_a_newer_format_is_refused(dqn, name):
    dqn(*TRAIN, "run", "--steps", 100)
    path = Path("run", name)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    assert names(dqn(*TRAIN, "run").refusal, f"format {FORMAT_VERSION + 1} {FORMAT_VERSION}")
    assert checkpoint_names("run") == ["step-100"]


def test_the_clock_takes_checkpoints_and_only_the_newest_are_kept(dqn):
    dqn(*TRAIN, "run", "--steps", 40, *sets("checkpoint={every: 0, every_seconds: 1e-9, keep: 3}"))
    assert checkpoint_names("run") == ["step-32", "step-36", "step-40"]


def test_a_kill_between_any_two_renames_of_a_save_leaves_a_good_checkpoint(cartpole_run, monkeypatch):
    shutil.copytree(cartpole_run / "checkpoints", "checkpoints")
    checkpoints, real_rename, steps_seen = Checkpoints(Path("checkpoints")), Path.replace, []
    (checkpoint,) = checkpoints.newest_first()

    def rename(source, target):
        result = real_rename(source, target)
        newest, damaged = checkpoints.newest_good()
        steps_seen.append((newest.step, damaged))
        return result

    monkeypatch.setattr(Path, "replace", rename)
    checkpoints.save(checkpoint.state(), checkpoint.policy(), Path("no best"), keep=1)
    assert steps_seen == [(2000, {})] * 4
    assert checkpoint_names(".") == ["step-2000"]


def test_too_little_disk_is_refused_before_training(dqn, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=5_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "5.0 MB available" in dqn("train", "--config", "pong").refusal
    assert not Path("runs").exists()


@pytest.mark.posix
@pytest.mark.slow
def test_a_write_that_fails_stops_the_run_and_it_goes_on_from_the_last_checkpoint(dqn, unbroken):
    import resource

    dqn(*TRAIN, "run", "--steps", 1000)
    # A limit on file size fails writes as a full disk does, and needs no privileges.
    limit = Path("unbroken/checkpoints/step-2000/arrays.lz4blocks").stat().st_size - 100
    process = spawn(*TRAIN, "run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    errors = process.communicate()[1]
    assert (process.returncode, "Traceback" in errors) == (1, False)
    assert names(errors, "checkpoint 1,000")
    assert checkpoint_names("run") == ["step-1000"]
    assert dqn(*TRAIN, "run", "--json").json["resumed_from_step"] == 1000
    np.testing.assert_equal(outcome_of("run"), unbroken)


@pytest.mark.linux
@pytest.mark.slow
def test_a_disk_that_fills_up_in_mid_run_loses_nothing(dqn, unbroken):
    Path("disk").mkdir()
    private_mounts, mount = (
        ("unshare", "--map-root-user", "--mount", "sh", "-c"),
        "mount -t tmpfs -o size=4m tmpfs disk",
    )
    if not shutil.which("unshare") or subprocess.run([*private_mounts, mount], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system here")
    dqn(*TRAIN, "run", "--steps", 1000)
    wait = "until grep -q running disk/run/run.json || ! kill -0 $!; do sleep 0.01; done; sleep 0.2"
    script = (
        f'{mount}; mv run disk; "$@" & {wait}; cat /dev/zero >disk/filler; wait $!; s=$?; cp -r disk/run .; exit $s'
    )
    process = spawn(*TRAIN, "disk/run", *UNSAVED, prefix=(*private_mounts, script, "sh"))
    errors = process.communicate()[1]
    assert (process.returncode, "Traceback" in errors) == (1, False)
    assert "No space left on device" in errors
    assert dqn(*TRAIN, "run", "--json").json["resumed_from_step"] == 1000
    np.testing.assert_equal(outcome_of("run"), unbroken)


@pytest.mark.posix
def test_a_terminal_that_hangs_up_leaves_a_saved_run_and_the_right_status():
    screen, terminal = os.openpty()
    process = spawn(*TRAIN, "run", *UNSAVED, stdout=terminal, stderr=terminal)
    os.close(terminal)
    wait_until(lambda: has_logged_past("run", 100), process)
    os.close(screen)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert len(checkpoint_names("run")) == 1


@pytest.mark.slow
def test_random_kills_change_nothing():
    script = Path(__file__).parents[2] / "scripts/kill_and_resume.py"
    result = subprocess.run([sys.executable, script, "--kills", "12"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "12 kills" in result.stdout


@given(arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_a_state_reads_back_as_it_was_written(tmp_path_factory, array):
    folder = tmp_path_factory.getbasetemp()
    strings = np.array([b"a\0", b"", array.tobytes(), b"b"], object)
    state = {"plain": [2**100, None, 0.1], "nested": {"array": array, "view": array.T}, "strings": strings}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state_files, "BLOCK_BYTES", 5)
        patch.setattr(state_files, "BYTE_STRINGS_PER_BLOCK", 3)
        write_state(folder, state)
        restored = read_state(folder)
    np.testing.assert_equal(restored, state)
    assert (restored["nested"]["array"].dtype, restored["nested"]["array"].shape) == (array.dtype, array.shape)


def test_saving_makes_no_second_copy_of_the_frames():
    raw = np.frombuffer(os.urandom(1 << 26), np.uint8)
    state = {"raw": raw, "packed": np.array([piece.tobytes() for piece in raw.reshape(-1, 512)], object)}
    tracemalloc.start()
    write_state(Path(), state)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < raw.nbytes / 4
