"""Valid YAML that is unlikely to mean what its writer meant. Each function returns the advice, or None."""

import re
from itertools import pairwise

from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from dqn_cli.config.fields import NO_COMMA

_TUPLE_ADVICE = "write a tuple as `!tuple [128, 64]`"


def typo_in_list(node: SequenceNode, holds_widths: bool) -> str | None:
    """`[1,024, 512]` has a number with a comma in it, and `[64,128]` has none."""
    pairs = list(pairwise(node.value)) if node.flow_style else []
    unspaced = [(left, right) for left, right in pairs if right.start_mark.index == left.end_mark.index + 1]
    # Where other commas have a space, or the list would have a layer of under ten units, thousands are as likely.
    may_be_thousands = holds_widths or len(unspaced) < len(pairs)
    for left, right in unspaced:
        text = f"{_unquoted(left)},{_unquoted(right)}"
        if re.fullmatch(r"[-+]?(0|[1-9]\d*),0\d[\d.]*", text) or (
            may_be_thousands and re.fullmatch(r"[-+]?[1-9],\d{3}", text)
        ):
            return f"{NO_COMMA}, not {text}. Between two numbers, put a space after the comma."
    return None


def typo_in_braces(key: Node, value: Node) -> str | None:
    """In braces, what follows a stray comma, or lacks the space after its colon, is a key with no value."""
    text = _unquoted(key) if value.start_mark.index == value.end_mark.index else ""
    if re.fullmatch(r"[-+\d.]*\)", text):
        return f"{_TUPLE_ADVICE}."
    if re.fullmatch(r"\d[\d.eE+-]*", text):
        return f"a comma splits the number before {text}. Write 0.99 or 100_000, with no comma."
    if re.search(r"\w[:=].", text):
        return f"write {text} as `key: value`, with a colon and then a space."
    return None


def typo_in_argument(node: ScalarNode) -> str | None:
    """No schema checks a constructor's arguments, so these would reach it as text."""
    text = _unquoted(node)
    if re.fullmatch(r"[-+]?(\d+,\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)", text):
        return f"{NO_COMMA}, not {text}. If it is text, put it in quotes."
    if re.fullmatch(r"\([-+\d. ]+,[-+\d., ]*\)", text):
        return f"{_TUPLE_ADVICE}, not {text}. If it is text, put it in quotes."
    return None


def _unquoted(node: Node) -> str:
    return str(node.value) if isinstance(node, ScalarNode) and not node.style else ""
