"""Tells of serious findings while a run goes on."""

from dqn_cli.core.messages import say
from dqn_cli.diagnosis.findings import diagnose
from dqn_cli.runs.reader import StoredRun

# A look reads the logs from their start, so looks grow rarer as the logs grow longer.
GROWTH_BETWEEN_LOOKS = 1.1


class Watch:
    def __init__(self) -> None:
        self._said: set[str] = set()
        self._next_step = 0.0

    def look(self, run: StoredRun, has_new_score: bool = False) -> None:
        step = run.record.step
        # What there is to say at the end is in the closing words.
        if step >= run.config.steps or not (step >= self._next_step or (has_new_score and len(run.scores) <= 20)):
            return
        self._next_step = step * GROWTH_BETWEEN_LOOKS
        for finding in diagnose(run):
            if finding.serious and finding.name not in self._said:
                self._said.add(finding.name)
                say(f"Warning: {finding.message}")
