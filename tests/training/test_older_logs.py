from pathlib import Path

import numpy as np
from helpers import QUICK, sets

from dqn_cli.runs.policy_file import read_policy


def test_a_run_goes_on_reading_its_log_as_it_began(dqn):
    """Format 2 ignored `truncateds`, so a run that began on the second file has the hash of the first."""
    rows = np.arange(40)
    arrays = {"observations": rows * 1.0, "actions": rows % 2, "rewards": rows % 3, "terminals": rows == 20}
    settings = sets(*QUICK, "data.path=log.npz", "backend=eager", "threads=1")
    for run, more in (("same", {}), ("older", {"truncateds": rows % 9 == 8})):
        np.savez("log.npz", **arrays)
        dqn("train", "--run-dir", run, "--steps", 40, *settings)
        np.savez("log.npz", **arrays, **more)
        outcome = dqn("train", "--resume", run, "--steps", 80)
        assert (outcome.status, "earlier version" in outcome.err) == (0, bool(more))
    np.testing.assert_equal(*(read_policy(Path(run, "last.safetensors")).weights for run in ("same", "older")))
