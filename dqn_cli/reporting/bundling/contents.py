"""The policy, the config and the code that go into a bundle, with nothing of this machine in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dqn_cli.config.loading import stack
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import for_evaluation
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import could_be, redact, redacted_keys
from dqn_cli.runs.bundle import CODE_FOLDER
from dqn_cli.runs.policy_file import StoredPolicy
from dqn_cli.user_code import Copies, copy_code, file_of, playing_code, references_in, rewrite_references

_PLAYED = {"env", "network"}


@dataclass(frozen=True)
class Contents:
    policy: StoredPolicy
    code: dict[str, bytes]
    places: dict[str, str]
    """As `Manifest.code`."""

    @property
    def settings(self) -> dict[str, Any]:
        """For the bundle's config.yaml, which names the code by its place in the bundle."""
        values = redact(self.policy.config.model_dump(mode="json"))
        rewrite_references(
            values, lambda name: f"./{self.places[name]}:{name.rpartition(':')[2]}" if name in self.places else name
        )
        return values

    @property
    def hidden_keys(self) -> list[str]:
        """Of what playing needs, in which `env.eval_kwargs` have become `env.kwargs`."""
        played = self.policy.config.model_copy(update={"env": self.policy.config.env.for_evaluation()})
        return redacted_keys(redact(played.model_dump(mode="json", include=_PLAYED)))


def moved_code(stored: Config, changes: Sequence[Layer]) -> dict[str, str]:
    """Where `changes` say that the code now is. They may also give back hidden values, and do nothing else."""
    before, after = (
        for_evaluation(stored, layer, "cpu").model_dump(mode="json", include=_PLAYED)
        for layer in (Layer({}), stack(changes))
    )
    pairs = zip(references_in(before), references_in(after), strict=False)
    moves = {old: new for old, new in pairs if file_of(new) and old.rpartition(":")[2] == new.rpartition(":")[2]}
    rewrite_references(before, lambda reference: moves.get(reference, reference))
    for section, values in before.items():
        if key := next((key for key in values if not could_be(values[key], after[section][key])), None):
            raise InputError(
                f"A bundle holds the policy as it was trained, so {section}.{key} cannot change. "
                "--set may say where its code is now, or give a value that is hidden."
            )
    return moves


def contents_of(stored: StoredPolicy, moves: dict[str, str], played: Config) -> Contents:
    """`played` is the config that the policy was opened with, whose secrets no file may hold either."""
    values = stored.config.model_dump(mode="json")
    rewrite_references(values, lambda reference: moves.get(reference, reference))
    needed = playing_code(Config.model_validate(values))
    copies = copy_code(needed, CODE_FOLDER, [values, played.model_dump(mode="json")])
    names = _public_names(copies)
    rewrite_references(values, lambda reference: names.get(reference, reference))
    renamed = copies.hash_names | names
    hashes = {renamed.get(name, name): digest for name, digest in stored.code_hashes.items()}
    policy = replace(stored, config=Config.model_validate(values), code_hashes=hashes)
    return Contents(policy, copies.files, {names[reference]: place for reference, place in copies.places.items()})


def _public_names(copies: Copies) -> dict[str, str]:
    """A module of the working folder goes by its file too, since no import would find it elsewhere."""
    names: dict[str, str] = {}
    for reference, place in copies.places.items():
        name = f"{Path(place).name}:{reference.rpartition(':')[2]}"
        if other := next((each for each in names if names[each] == name and copies.places[each] != place), None):
            raise InputError(f"{other} and {reference} would have one name in a bundle. Rename one of the files.")
        names[reference] = name
    return names
