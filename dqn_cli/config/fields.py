"""The value types of the schema: lenient about spelling, strict about meaning."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

# Below 2**53, so a count stays exact as a float.
MAX_COUNT = 10**15
TORSOS = ("mlp", "nature", "compact", "pooled", "data_efficient", "impala", "grid", "board")
# JSON has no tuples, so a config holds `!tuple [1, 2]` as `{"!tuple": [1, 2]}`.
TUPLE_TAG = "!tuple"
NO_COMMA = "should be a number with no comma, such as 0.99 or 100_000"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_DURATION_PART = r"([0-9]+(?:\.[0-9]+)?)\s*(seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d)\s*"


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\s*[-+]?[\d,.]*\d,\d+\s*", value):
        raise ValueError(NO_COMMA)
    for parse in (int, float):
        try:
            return parse(value)
        except ValueError:
            continue
    raise ValueError("should be a number")


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _auto_or_count(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(_lower_case(value))
    except ValueError:
        raise ValueError("should be auto or a whole number of 1 or more") from None


def _device(value: Any) -> Any:
    name = _lower_case(value)
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
    return name


def _torso(value: Any) -> Any:
    if isinstance(value, str) and ":" in value:
        return value
    if (name := _lower_case(value)) not in TORSOS:
        raise ValueError(f"should be {', '.join(TORSOS)} or ./file.py:Class")
    return name


def seconds_in(duration: str) -> float:
    return sum(float(count) * _UNIT_SECONDS[unit[0]] for count, unit in re.findall(_DURATION_PART, duration))


def _duration(value: Any) -> Any:
    text = _lower_case(value)
    if not isinstance(text, str) or len(text) > 50 or not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("should be a time with its unit, such as 90s, 30m, 1.5h or 1h30m")
    if not 0 < seconds_in(text) <= 365 * _UNIT_SECONDS["d"]:
        raise ValueError("should be above 0 and at most 365d")
    return "".join(count + unit[0] for count, unit in re.findall(_DURATION_PART, text))


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def is_tuple(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == [TUPLE_TAG] and isinstance(value[TUPLE_TAG], list)


def with_tuples(value: Any) -> Any:
    """A copy of an environment's or a wrapper's arguments, as its constructor takes them."""
    if is_tuple(value):
        return tuple(with_tuples(value[TUPLE_TAG]))
    if isinstance(value, dict):
        return {key: with_tuples(inner) for key, inner in value.items()}
    return list(map(with_tuples, value)) if isinstance(value, list) else value


def id_shorthand(value: Any) -> Any:
    return {"id": value} if isinstance(value, str) else value


def listed(value: Any) -> Any:
    """One plug-in needs no brackets, and none may be `null`."""
    is_one = isinstance(value, str) or (isinstance(value, dict) and "id" in value)
    return [value] if is_one else [] if value is None else value


def one_or_more(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _paths(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("should be a file, a list of files or a pattern") from None


def _reference(value: str) -> str:
    source, _, name = value.rpartition(":")
    if not (source and name.isidentifier()):
        raise ValueError("should be ./file.py:Name or package.module:Name")
    return value


AnyCase = BeforeValidator(_lower_case)
Count = Annotated[int, Field(ge=0, le=MAX_COUNT), BeforeValidator(_number)]
PositiveCount = Annotated[int, Field(ge=1, le=MAX_COUNT), BeforeValidator(_number)]
Seed = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), BeforeValidator(_number)]
PositiveShare = Annotated[float, Field(gt=0, le=1, allow_inf_nan=False), BeforeValidator(_number)]
Threads = Annotated[Literal["auto"] | PositiveCount, WrapValidator(_auto_or_count)]
AnyText = Annotated[str, Field(min_length=1)]
ColumnName = Annotated[AnyText, BeforeValidator(_number_as_text)]
Paths = Annotated[AnyText | Annotated[tuple[AnyText, ...], Field(min_length=1)], WrapValidator(_paths)]
Label = Annotated[str, Field(min_length=1, max_length=200), BeforeValidator(_number_as_text)]
Reference = Annotated[str, AfterValidator(_reference)]
Torso = Annotated[str, BeforeValidator(_torso)]
Duration = Annotated[str, BeforeValidator(_duration)]
Device = Annotated[str, BeforeValidator(_device)]
