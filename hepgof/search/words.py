"""What a search found, as text."""

import math

_MOST_PLACES = 5  # that fit on a line


def interval(name: str, low: float, high: float) -> str:
    """Such as "mass from 74 to 76", with enough digits to tell the ends apart."""
    if math.isinf(low) and math.isinf(high):
        return f"any {name}"
    if math.isinf(low) or math.isinf(high):
        return f"{name} below {_number(high, 3)}" if math.isinf(low) else f"{name} above {_number(low, 3)}"
    if low >= high:
        return f"{name} at {_number(low, 4)}"
    digits = min(max(3, 2 + int(math.log10(max(abs(low), abs(high)) / (high - low)))), 12)
    return f"{name} from {_number(low, digits)} to {_number(high, digits)}"


def counted(places: list[str], observed: float, expected: float) -> str:
    """Such as "an excess with mass from 74 to 76: 190 events, 41.2 expected"."""
    more = f" and {len(places) - _MOST_PLACES} more features" * (len(places) > _MOST_PLACES)
    where = " with " + ", ".join(places[:_MOST_PLACES]) + more if places else ""
    kind = "an excess" if observed > expected else "a deficit"
    return f"{kind}{where}: {observed:,.0f} events, {expected:,.1f} expected"


def _number(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):.12g}"
