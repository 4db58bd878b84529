"""The `dqn` command with a clock on `Loop.advance`. Its last line of output is the seconds that were spent there.

It waits for dqn to import the loop, so that the command starts up in its usual order.
"""

import atexit
import runpy
import sys
import time
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

LOOP = "dqn_cli.training.loop"
seconds: list[float] = []


class ClockingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        advance = module.Loop.advance

        def clocked(loop: object) -> object:
            started = time.perf_counter()
            episodes = advance(loop)
            seconds.append(time.perf_counter() - started)
            return episodes

        module.Loop.advance = clocked


class LoopFinder:
    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == LOOP else None
        if spec and spec.origin:
            spec.loader = ClockingLoader(name, spec.origin)
        return spec


if __name__ == "__main__":
    sys.meta_path.insert(0, LoopFinder())
    atexit.register(lambda: print(sum(seconds)))
    runpy.run_module("dqn_cli", run_name="__main__")
