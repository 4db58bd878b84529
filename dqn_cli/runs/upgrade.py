"""Brings what earlier formats stored up to today's, as it is read.

Each function goes by what it finds and not by the version, since a resumed run is written anew under today's. It
leaves today's content as it is, and damaged content for the schema to refuse. A config key that a file lacks needs
nothing here: the schema's default for a new key means what the code did without it.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from dqn_cli.config.budget import noting_defaults, with_values
from dqn_cli.config.resolving import HORIZONS
from dqn_cli.config.schema import Config, NetworkConfig
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array, State

Found = TypeVar("Found")
_OLD_ENCODERS = "torso.readers."


def weights(stored: dict[str, Array]) -> dict[str, Array]:
    """Up to format 3, a torso's encoders were called readers."""
    return {
        f"torso.encoders.{name.removeprefix(_OLD_ENCODERS)}" if name.startswith(_OLD_ENCODERS) else name: array
        for name, array in stored.items()
    }


def checkpoint_state(state: State) -> State:
    with suppress(LookupError, TypeError, AttributeError):
        learner = state["loop"]["learner"]
        learner |= {network: weights(learner[network]) for network in ("online", "target")}
        # Only rank 0 has a setup. Format 1 noted neither its back end nor its callbacks.
        state["setup"].setdefault("backend", "unrecorded")
        state.setdefault("callbacks", {})
        setup = state["setup"]
        # In bfloat16, the second thread of `threaded` rounded differently.
        if setup["backend"] == "threaded" and (setup["precision"] == "fp32" or setup["threads"] == 1):
            setup |= _in_place_of_threaded(setup["threads"])
    return state


def record(content: dict[str, Any]) -> dict[str, Any]:
    """Of run.json. Before format 3 it lacked the budget that the run began with, which a finished run shows."""
    if content.get("first_budget") is None and content.get("status") == "finished":
        return content | {"first_budget": content.get("step")}
    return content


def config(stored: Config) -> Config:
    """Of config.yaml. Before format 3 it had no `from_budget`, but a horizon's value shows whether it followed."""
    return stored if stored.from_budget else noting_defaults(stored, Layer(), HORIZONS)


def settings_of_weights(trained: NetworkConfig) -> tuple[Layer, Layer]:
    """What a new run needs in order to take these weights, whose keys are newer, retuned or follow the budget.

    The user cannot know to set them. The first layer goes under the presets, and the second over them.
    """
    support = {"v_min", "v_max"} if trained.head == "categorical" else set()
    added = trained.model_dump(include={"scale_images", "share_only_layer", *support})
    sizes = trained.model_dump(mode="json", include={"pool_to", "width", "hidden"}) if trained.torso == "pooled" else {}
    return Layer({"network": added}), Layer({"network": sizes})


def back_end(wanted: Config, stored: Config, recorded: str | None, threads: int) -> Config:
    """For a run that goes on, unless the user has chosen another back end or number of threads."""
    if recorded != "threaded" or (wanted.backend, wanted.threads) != (stored.backend, stored.threads):
        return wanted
    return with_values(wanted, _in_place_of_threaded(threads))


def _in_place_of_threaded(threads: int) -> dict[str, Any]:
    """Up to format 3 there was a `threaded` back end, whose bits are those of `eager` on half as many threads."""
    return {"backend": "eager", "threads": max(threads // 2, 1)}


def log_as_begun(read: Callable[[bool], Found | None]) -> Found | None:
    """Format 2 knew fewer layouts of a log, and its runs go on reading theirs as it did.

    `read` is told whether to read as format 2, and returns None unless it finds the steps that the run began with.
    """
    refusal = None
    for as_format_2 in (False, True):
        try:
            if found := read(as_format_2):
                return found
        except InputError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def latest_table(path: Path) -> Path:
    """Up to format 3, a CSV file's rows went to NAME.new.csv while a spreadsheet held the file."""
    return spare if (spare := path.with_suffix(".new.csv")).exists() else path
