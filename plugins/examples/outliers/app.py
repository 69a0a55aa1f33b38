"""Reports a metric when it leaves the range of its recent values, and when it is back."""

import json
import math
import re
from collections import deque

from bghost import Events, Filter, InvalidError, SourceEnd, export_filter

DEFAULTS = {"sigmas": 4.0, "window": 200.0, "warmup": 20.0}
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@export_filter
class Outliers(Filter):
    def __init__(self, args: list[str]) -> None:
        if not args:
            raise InvalidError("name the field to watch, as in `outliers latency_ms`")
        self.field = args[0]
        options = DEFAULTS | dict(map(parse_option, args[1:]))
        self.sigmas, self.warmup = options["sigmas"], options["warmup"]
        if not 2 <= self.warmup <= options["window"] <= 1e6:
            raise InvalidError("`warmup` must be from 2 to `window`, which is at most 1000000")
        self.recent = Window(int(options["window"]))
        self.pair = re.compile(rf'(?<![\w.-]){re.escape(self.field)}="?({NUMBER})')
        self.outside = 0

    def interest(self) -> str:
        # The longest run of letters needs no escaping, and stands in both kinds of line.
        return max(re.split(r"\W", self.field), key=len)

    def line(self, line: str, events: Events) -> None:
        value = self.value(line)
        if value is None:
            return
        if len(self.recent.values) >= self.warmup:
            low, high = self.recent.range(self.sigmas)
            if not low <= value <= high:
                if not self.outside:
                    events.emit(
                        f"{self.field} is {value:g}, outside {low:.4g} to {high:.4g}: {line}"
                    )
                self.outside += 1
                # Clipped, a spike cannot hide the next one, and a lasting shift still becomes usual.
                value = min(max(value, low), high)
            elif self.outside:
                events.emit(f"{self.field} is {value:g}, in range after {self.outside} outside")
                self.outside = 0
        self.recent.add(value)

    def finish(self, end: SourceEnd, events: Events) -> None:
        if not self.recent.values:
            events.emit(f"no line had a number for {self.field}")

    def value(self, line: str) -> float | None:
        """The metric in a JSON object, where dots lead into objects, or in a `key=value` line."""
        try:
            found = json.loads(line, parse_int=float) if line.lstrip().startswith("{") else None
        except (ValueError, RecursionError):
            found = None
        if isinstance(found, dict):
            for key in [self.field] if self.field in found else self.field.split("."):
                found = found.get(key) if isinstance(found, dict) else None
        elif match := self.pair.search(line):
            found = float(match[1])
        # The bound keeps out NaN, and numbers whose squares would overflow.
        return found if isinstance(found, float) and abs(found) < 1e100 else None


class Window:
    """The last values, with their mean and spread kept up in constant time (Welford's method)."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.values: deque[float] = deque()
        self.mean = self.squares = 0.0

    def add(self, value: float) -> None:
        self.values.append(value)
        self.shift(value, 1)
        if len(self.values) > self.size:
            self.shift(self.values.popleft(), -1)

    def shift(self, value: float, sign: int) -> None:
        distance = sign * (value - self.mean)
        self.mean += distance / len(self.values)
        self.squares = max(self.squares + distance * (value - self.mean), 0)

    def range(self, sigmas: float) -> tuple[float, float]:
        # Without a floor, the least change in a steady metric would be an outlier for ever.
        floor = abs(self.mean) / 100 or 1e-3
        spread = sigmas * max(math.sqrt(self.squares / len(self.values)), floor)
        return self.mean - spread, self.mean + spread


def parse_option(arg: str) -> tuple[str, float]:
    name, _, value = arg.partition("=")
    if name not in DEFAULTS or not re.fullmatch(NUMBER, value) or float(value) <= 0:
        raise InvalidError(f"`{arg}` is not sigmas=N, window=N or warmup=N with N above 0")
    return name, float(value)
