"""The process that runs one local task. Closing its standard input, as the parent's death does, saves and stops it."""

import json
import os
import signal
import sys
import threading
from pathlib import Path


def _stop_when_input_closes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    from dqn_cli.experiments.tasks import Task, carry_out

    fields = json.loads(sys.argv[1])
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as verdict:
        error = carry_out(Task(**fields | {"run_dir": Path(fields["run_dir"])}), has_gpu=sys.argv[2] == "gpu")
        # Short enough for the pipe to hold, since the parent reads it only after the exit.
        verdict.write(json.dumps(error and error[:500]))


if __name__ == "__main__":
    main()
