"""Ruamel's parser, made to take white space as editors leave it and to give up early on a huge document."""

import re
from functools import cached_property
from itertools import count
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.reader import Reader
from ruamel.yaml.scanner import Scanner

# A tab that indents has no known width, so it stays an error.
_INDENTING_TABS_OR_ODD_SPACE = re.compile(r"(?<![^\r\n])( *+\t[ \t]*+)(?=[^#\r\n\0])|[\t\xa0\u202f\u3000]")


class TooDeepError(Exception):
    pass


class TooManyValuesError(Exception):
    pass


class _SpaceReader(Reader):
    """Shows tabs and no-break spaces to the scanner as spaces. Values are cut from the buffer, and so keep theirs."""

    @cached_property
    def _spaced(self) -> str:
        return _INDENTING_TABS_OR_ODD_SPACE.sub(lambda match: match[1] or " ", self.buffer)

    def peek(self, index: int = 0) -> str:
        return self._spaced[self.pointer + index]


def bounded_parser(max_depth: int, max_values: int) -> YAML:
    """For one document, given as text or bytes."""
    values = count(1)

    class BoundedScanner(Scanner):
        def fetch_more_tokens(self) -> Any:
            # The time that scanning takes grows with the square of the open brackets.
            if self.flow_level > max_depth + 1:
                raise TooDeepError
            return super().fetch_more_tokens()

    class BoundedComposer(Composer):
        def compose_node(self, parent: Any, index: Any) -> Any:
            # A key has no index.
            if index is not None and next(values) > max_values:
                raise TooManyValuesError
            return super().compose_node(parent, index)

    yaml = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner, yaml.Composer = _SpaceReader, BoundedScanner, BoundedComposer
    # YAML allows an anchor's name to be used again.
    yaml.composer.warn_double_anchors = False
    return yaml
