"""Compiled loops that pick each toy's events and sum them in cells.

Draw j of toy i is a hash of (seed, i, j), so a toy needs no state from any other.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hepgof.numerics.compiled import compiled
from hepgof.types import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment, 2⁶⁴ over the golden ratio
_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)
_AHEAD = 256  # draws whose rows are looked up together, which takes 2 kB
_PICKS_IN_CACHE = 8192  # of one toy at a time: 64 kB of values


@compiled
def _hash(key: np.uint64, counter: int) -> np.uint64:
    """SplitMix64."""
    z = key + np.uint64(counter + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compiled
def alias_table(rates: Array) -> Array:
    """Walker's table: row i holds a 32-bit threshold for keeping i, and the event to take otherwise."""
    n = len(rates)
    share = rates * (n / rates.sum())
    table = np.empty((n, 2), np.uint32)
    stack = np.empty(n, np.int64)  # underfull rows from the front, overfull rows from the back
    small, large, likeliest = 0, n, np.argmax(rates)
    for i in range(n):
        table[i, 0], table[i, 1] = (_LOW, i) if rates[i] > 0 else (np.uint64(0), likeliest)
        if share[i] < 1:
            stack[small] = i
            small += 1
        else:
            large -= 1
            stack[large] = i
    while small > 0 and large < n:
        small -= 1
        i, donor = stack[small], stack[large]
        table[i, 0], table[i, 1] = np.uint32(share[i] * 4294967295.0), donor
        share[donor] -= 1 - share[i]
        if share[donor] < 1:
            large += 1
            stack[small] = donor
            small += 1
    return table


@compiled
def pick(
    key: np.uint64, first: int, draws: Array, wanted: Array, tables: Array, copies: Array, replace: bool
) -> tuple[Array, Array]:
    """Each toy's events, and where each toy starts among them.

    A toy stops after its `draws`, or when it has the events `wanted`. Unless `replace`, an event that comes
    up again is passed over. An event stands `copies` times on average, if those are given. Toy i uses table
    i modulo their number.
    """
    events = tables.shape[1]
    picks = np.empty(wanted.sum() + 1, np.int32)
    offsets = np.zeros(len(draws) + 1, np.int64)
    taken = np.zeros((events + 63) // 64, np.uint64)  # a bit for each event
    rows = np.empty(_AHEAD, np.int64)
    end = 0
    for b in range(len(draws)):
        toy_key, table = _hash(key, first + b), tables[(first + b) % len(tables)]
        limit, made = end + wanted[b], 0
        while end < limit and made < draws[b]:
            ahead = min(_AHEAD, draws[b] - made, limit - end)
            for j in range(ahead):  # a loop of its own, so that the table's cache misses overlap
                bits = _hash(toy_key, made + j)
                row = np.int64(((bits >> _HALF) * np.uint64(events)) >> _HALF)
                other = np.int64(table[row, 1])
                rows[j] = other + (row - other) * ((bits & _LOW) < table[row, 0])
            for j in range(ahead):
                row = rows[j]
                bit = np.uint64(1) << np.uint64(row & 63)
                fresh = replace | ((taken[row >> 6] & bit) == 0)
                taken[row >> 6] |= bit
                picks[end] = row
                end += fresh
                if len(copies) and fresh:
                    chance = (_hash(_hash(toy_key, made + j), 0) >> _HALF) / 4294967296.0
                    more = min(int(copies[row] + chance) - 1, limit - end)
                    picks[end : end + more] = row
                    end += more
                    if end == limit:
                        break
            made += ahead
        offsets[b + 1] = end
        if not (replace or len(copies)) and end - offsets[b] > 2 * len(taken):
            _list_bits(taken, picks[offsets[b] : end])  # in order, which makes every later sum faster
        taken[:] = 0
    return picks[:end], offsets


@compiled(fastmath={"reassoc", "contract"})
def pick_by_keys(
    picks: Array, offsets: Array, keys: Array, draws: Array, wanted: Array, table: Array, replace: bool,
    rates: Array, highest: Array, sure: Array, doubts: Array, z: Array,
) -> None:  # fmt: skip
    """As `pick`, into `picks` and `offsets`, for toys whose draws take their `keys` in turn.

    With `doubts`, a draw counts with the chance log(1 + its rate × exp(z · its doubts)) / `highest`, which is
    taken to be at least `sure`.
    """
    events, last_key, end = len(table), keys.shape[1] - 1, 0
    taken = np.zeros((events + 63) // 64, np.uint64)
    for b in range(len(keys)):
        for j in range(draws[b]):
            if end - offsets[b] == wanted[b]:
                break
            bits = _hash(np.uint64(keys[b, j & last_key]), j)
            row = np.int64(((bits >> _HALF) * np.uint64(events)) >> _HALF)
            other = np.int64(table[row, 1])
            row = other + (row - other) * ((bits & _LOW) < table[row, 0])
            bit = np.uint64(1) << np.uint64(row & 63)
            if taken[row >> 6] & bit and not replace:
                continue
            share = (_hash(bits, 0) >> _HALF) / 4294967296.0
            if z.shape[1] > 0 and share > sure[row]:
                change = np.float32(0)
                for k in range(z.shape[1]):
                    change += z[b, k] * doubts[row, k]
                if share * highest[row] >= np.log1p(rates[row] * np.exp(change)):
                    continue
            taken[row >> 6] |= bit
            picks[end] = row
            end += 1
        offsets[b + 1] = end
        if not replace and end - offsets[b] > 2 * len(taken):
            _list_bits(taken, picks[offsets[b] : end])
        taken[:] = 0


@compiled
def _list_bits(words: Array, out: Array) -> None:
    k = 0
    for w in range(len(words)):
        word = words[w]
        while word:
            out[k] = 64 * w + trailing_zeros(word)  # type: ignore[call-arg]
            word &= word - np.uint64(1)
            k += 1


@compiled
def add_picks(out: Array, picks: Array, offsets: Array, cell: Array, upper: Array, values: Array) -> None:
    """Add each toy's picks to its row of `out`: 1 for each, or, if given, `values` once for each event.

    An event gives the share `upper` to the next cell, if those are given. With no `cell`, each event is one.
    """
    parts = 1 + len(picks) // (len(out) * _PICKS_IN_CACHE)
    for part in range(parts):  # long lists are in order, so the toys' parts read the same events
        for b in range(len(out)):
            row, count = out[b], offsets[b + 1] - offsets[b]
            start, stop = offsets[b] + count * part // parts, offsets[b] + count * (part + 1) // parts
            last = picks[start - 1] if start > offsets[b] else -1
            if len(row) == 1:  # a sum in a register
                total = 0.0
                for i in picks[start:stop]:
                    total += values[i] * (i != last) if len(values) else 1.0
                    last = i
                row[0] += total
                continue
            for i in picks[start:stop]:
                value = 1.0 if not len(values) else (values[i] if i != last else 0.0)
                last = i
                c = cell[i] if len(cell) else i
                if len(upper):
                    row[c + 1] += value * upper[i]
                    value *= 1 - upper[i]
                row[c] += value


@compiled
def spread(out: Array, values: Array, scale: Array, picks: Array, offsets: Array) -> None:
    """Fill each toy's row with `values` times its scale, and 0 at its picks."""
    for b in range(len(out)):
        row, factor = out[b], np.float32(scale[b])
        for i in range(len(values)):
            row[i] = values[i] * factor
        for k in range(offsets[b], offsets[b + 1]):
            row[picks[k]] = 0


@compiled
def add_signed(
    out: Array, key: np.uint64, first: int, own: Array, picks: Array, offsets: Array, cell: Array,
    upper: Array, sizes: Array, positive: Array,
) -> None:  # fmt: skip
    """Add every event that a toy did not pick, with a sign that is +1 with the probability `positive`.

    The random numbers are hashes of a toy's key or, where the toys bring their `own`, of those in turn.
    """
    taken = np.zeros(len(sizes), np.uint8)
    for b in range(len(out)):
        row, toy_key = out[b], _hash(key, first + b)
        taken[picks[offsets[b] : offsets[b + 1]]] = 1
        for i in range(len(sizes)):
            own_key = np.uint64(own[b, i & (own.shape[1] - 1)]) if len(own) else toy_key
            number = np.int64(_hash(own_key, i) >> _HALF)
            sign = 2.0 * (number < positive[i] * 4294967296.0) - 1
            value = sign * sizes[i] * (1 - taken[i])
            c = cell[i] if len(cell) else i
            if len(upper):
                row[c + 1] += value * upper[i]
                value *= 1 - upper[i]
            row[c] += value
        taken[:] = 0
