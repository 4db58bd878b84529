"""The process that runs one local task. Closing its standard input, as the parent's death does, saves and stops it."""

import _thread
import json
import os
import signal
import sys
import threading
from pathlib import Path


def stop_when_input_closes() -> None:
    """The process then acts as it does on SIGTERM. A real one would end it at once on Windows, with nothing saved."""
    # On Windows, a library that looks at standard input as it loads, as NumPy does, hangs while a thread reads that.
    pipe = os.dup(0)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(pipe, 1)
        _thread.interrupt_main(signal.SIGTERM)

    # Until the run puts its own handler here, there is nothing to save.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    threading.Thread(target=wait, daemon=True).start()


def main() -> None:
    stop_when_input_closes()
    from dqn_cli.experiments.planning.tasks import Task
    from dqn_cli.experiments.running.training import train_task

    fields = json.loads(sys.argv[1])
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as verdict:
        error = train_task(Task(**fields | {"run_dir": Path(fields["run_dir"])}), has_gpu=sys.argv[2] == "gpu")
        # Short enough for the pipe to hold, since the parent reads it only after the exit. That is 4 KB on Windows.
        verdict.write(json.dumps(error and error[:300]))


if __name__ == "__main__":
    main()
