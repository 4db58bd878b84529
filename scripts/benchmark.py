"""Times dqn beside an earlier commit and other libraries, and prints Markdown tables. Run nothing else meanwhile.

    scripts/setup bench
    .venv/bin/python scripts/benchmark.py                                  # every part, in about an hour
    .venv/bin/python scripts/benchmark.py atari cartpole --against HEAD~3 --peers
    .venv/bin/python scripts/benchmark.py pong --device cuda

The contestants take short turns, and each ratio is the median over those rounds, so the machine's noise falls on all
alike. Each commit runs its own code and its own presets.
"""

import argparse
from importlib.metadata import version
from importlib.util import find_spec

from benchmarking.commits import unpack
from benchmarking.work import PEERS, Options

LAST_RELEASE = "c035d21"
GAMES = ("Breakout", "Seaquest", "MsPacman")


def main() -> None:
    # Each contestant's process imports this file again, and must not get this checkout's dqn_cli with it.
    import torch

    from benchmarking.parts import PARTS
    from dqn_cli.backends.compute import choose_device
    from dqn_cli.core import hardware

    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:<13}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--against", default=LAST_RELEASE, metavar="COMMIT", help=f"{LAST_RELEASE} or any later one")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="for cartpole and pong")
    parser.add_argument("--games", nargs="+", default=GAMES, help="for atari.yaml")
    parser.add_argument("--rounds", type=int, default=9, help="whole commands get a third as many")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--short", action="store_true", help="only check that the parts run; the figures mean nothing")
    given = parser.parse_args()
    if not set(given.parts) <= set(PARTS) or given.rounds < 1:
        parser.error(f"The parts are {', '.join(PARTS)}, and --rounds is at least 1.")
    packages = [PEERS[name] for name in given.peers if {"cartpole", "pong"} & set(given.parts)]
    packages += ["popgym"] * ("gru" in given.parts)
    if missing := [name for name in packages if not find_spec(name)]:
        parser.error(f"Not installed: {', '.join(missing)}. Run: scripts/setup bench")

    device = choose_device(given.device)
    games, rounds = (given.games[:1], 1) if given.short else (given.games, given.rounds)
    options = Options(unpack(given.against), given.peers, games, rounds, str(device), given.short)
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else options.device
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", *packages))
    print(f"{hardware.processor_name()}, {hardware.usable_cores()} cores, device {device_name}; {versions}\n")
    for name in given.parts:
        print(f"## {name}\n", flush=True)
        PARTS[name](options)


if __name__ == "__main__":
    main()
