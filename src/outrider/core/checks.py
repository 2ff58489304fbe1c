"""Checking what users give, with one sentence for the first fault."""

import numbers
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from outrider.core.errors import UsageError, unknown

MAX_STEPS = 4 * 10**9
Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Count = Annotated[int, Field(ge=1, le=2**20)]
Width = Annotated[int, Field(ge=1, le=2**14)]


class Checked(BaseModel):
    """Immutable values that refuse unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


def validated[Model: BaseModel](model: type[Model], values: Mapping[str, Any], kind: str) -> Model:
    """Build `model`, turning the first fault into one sentence. `kind` names the keys."""
    for key in values:
        if key not in model.model_fields:
            raise unknown(kind, key, model.model_fields)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(str(part) for part in fault["loc"])
        if fault["type"] == "extra_forbidden":
            raise UsageError(f"Unknown {kind} {key!r}.") from None
        if fault["type"] == "missing":
            raise UsageError(f"The {kind} {key!r} is missing.") from None
        reason = fault["msg"].removeprefix("Value error, ")
        raise UsageError(f"Bad value {fault['input']!r} for {kind} {key!r}: {reason}.") from None


def as_steps(value: Any) -> Any:
    """A number of steps as people write it: 1e6, "1_000_000", "1,000,000", "1M" or "500k"."""
    if not isinstance(value, str | float):
        return value
    text = str(value).strip().lower()
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    with suppress(ArithmeticError):
        number = Decimal(re.sub("[km]$", lambda unit: {"k": "e3", "m": "e6"}[unit[0]], text))
        if abs(number) <= 10 * MAX_STEPS and number == number.to_integral():
            return int(number)
    return value


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Refuse an argument outside [low, high]; integer bounds demand an integer."""
    whole = isinstance(high, int)
    kinds = numbers.Integral if whole else numbers.Real
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= float(value) <= high:
        kind = "a whole number" if whole else "a number"
        raise UsageError(f"{name} must be {kind} from {low:,} to {high:,}, not {value!r}.")
