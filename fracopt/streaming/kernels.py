"""The compiled loop that SPADE and STAMP share.

Everything it calls is in this file, because numba's cache notices changes to no other.

The model is ``w . z + bias``, on standardized features ``z = (x - centre) * scale``. Three things
keep the cost of a point proportional to its nonzeros:

- Only features that are often nonzero are centred.
- ``w = shrink * weight``, so a projection onto the ball changes one number.
- The weighted sum of all past ``w`` is ``lag + carry * weight``, so a step changes the average
  only where it changes ``weight``.

Dense and CSR rows go through the same operations in the same order, and all that outlives a point
is in the state. So neither the format nor the chunking changes a bit of the model.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fracopt.core.compiled import compiled

#: One feature. A wide table is read at the speed of memory, so it is kept to half a cache line.
FEATURE = np.dtype(
    [
        ("weight", "f8"),
        ("lag", "f8"),
        ("scale", "f8"),
        ("nonzeros", "u4"),  # the count stops at MAX_NONZEROS
        # Positive: 1 + its place among the centred features. Otherwise: minus the number of its
        # latest values that were SMALL.
        ("slot", "i4"),
    ]
)

#: What a centred feature needs besides.
CENTRED = np.dtype(
    [
        ("column", "u8"),
        ("value", "f8"),  # in the point at hand
        ("centre", "f8"),
        ("count", "f8"),
        ("total", "f8"),  # the sum of x - centre
        ("energy", "f8"),  # the sum of (x - centre)^2
        ("limit", "f8"),  # the energy beyond which centre and scale are estimated again
        ("largest", "f8"),
        (
            "low",
            "f8",
        ),  # the range of values from TRUSTED_POINTS to the review; then infinite
        ("high", "f8"),
    ]
)

#: The bins of the histogram of scores. They are 0.001 wide at 0, and 0.015 wide at 3.
BINS = 2048

#: The settings and the rest of the state. Pairs are indexed by class.
STATE = np.dtype(
    [
        ("dual_set", "i8"),
        ("surrogate", "i8"),
        ("step_size", "f8"),
        ("radius", "f8"),
        ("counts", "i8", 2),
        ("steps", "i8"),  # the points since both classes were seen
        ("n_centred", "i8"),
        ("outliers", "i8"),  # the values that lay beyond GROSS
        ("shrink", "f8"),
        ("carry", "f8"),
        ("mass", "f8"),  # the sum of the averaging weights
        ("squared_norm", "f8"),  # of w
        ("bias", "f8"),
        ("bias_sum", "f8"),
        ("origin", "f8"),  # what moving the centres has taken off the averaged scores
        ("primal_energy", "f8"),  # the sum of squared gradient norms
        ("dual_energy", "f8"),
        ("duals", "f8", 2),  # the weights on the two recalls
        ("epoch_counts", "f8", 2),
        ("epoch_losses", "f8", 2),
        ("histogram", "f8", (2, BINS)),
    ]
)

#: The dual sets. With FIXED, the weights on the recalls are left to the caller.
FIXED, MIN, H_MEAN, Q_MEAN, G_MEAN = range(5)

#: A feature is centred once it is nonzero in one point of COMMON, until it is in fewer than one of
#: RARE. So the centred features number at most RARE times the mean row's nonzeros.
COMMON, RARE = 5, 8
#: What was seen of a feature before it is centred is known roughly, and counts as this many points.
PRIOR_POINTS = 16
#: A scale is estimated again when the energy, or a rare feature's size, has grown by this factor.
GROWTH = 2.0
#: Once a feature's scale rests on so many values, a new one counts as at most OUTLYING scales from
#: the centre, or GROWTH if the feature is rare. A true change of scale gets through in a few steps.
TRUSTED_POINTS, OUTLYING, GROSS = 16, 30.0, 1000.0
#: An outlier among the first values shows by a scale wider than all the later ones. The scale is
#: reviewed at this count, or as soon after it as the later values differ.
REVIEW_POINTS = 48
#: In a rare feature it shows by a run of this many values, each below this share of the scale.
SMALL_RUN, SMALL = 8, 0.125
#: A feature whose spread is below this share of its size is constant but for rounding.
ROUNDING = 1e-13
#: The most that 32 bits hold. It shows a feature to be common in streams of up to 3e10 points.
MAX_NONZEROS = 2**32 - 1
#: Smaller values count as 0, since their squares would underflow.
MIN_MAGNITUDE = 1e-140
#: A new scale preserves the model, unless that multiplies a weight by more than this: then the
#: old scale was wrong, and so is the weight learned under it.
MAX_WEIGHT_GROWTH = 2.0
#: The bias steps this much faster than a weight, as a rare class puts it far from 0.
BIAS_GAIN = 4.0
#: The duals lie within about 1 of each other, so steps of this order can cross their set.
DUAL_STEP = 0.5
#: `shrink` is folded into the weights below this, before the average loses 6 digits of its 16.
MIN_SHRINK = 1e-6
#: Newton's method converges quadratically, so after a step this short it is exact to rounding.
NEWTON_STEP = 1e-8
#: Sums over the centred features are split into this many partial sums: one cache line.
LANES = 8

_INT32 = ir.IntType(32)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, array: Any, index: Any) -> Any:
    """Ask the processor to start loading ``array[index]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = [_INT32(flag) for flag in (0, 2, 1)]  # to read, into level 2, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *flags])

    return types.void(array, index), generate


@intrinsic  # type: ignore[untyped-decorator]
def _dots(context: Any, weight: Any, lag: Any, z: Any, size: Any) -> Any:
    """Return ``weight . z``, ``lag . z`` and ``z . z`` over `size` entries, a multiple of LANES.

    LLVM vectorizes a sum only if it may choose the order, and here the order must be fixed.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)
        arrays = [context.make_array(z)(context, builder, each) for each in arguments[:3]]
        starts = [builder.bitcast(array.data, vector.as_pointer()) for array in arrays]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in starts]
        with cgutils.for_range(builder, builder.udiv(arguments[3], cgutils.intp_t(LANES))) as loop:
            factors = [builder.load(builder.gep(start, [loop.index]), align=8) for start in starts]
            for total, factor in zip(sums, factors, strict=True):
                product = builder.fmul(factor, factors[2])
                builder.store(builder.fadd(builder.load(total), product), total)

        def across(lanes: Any) -> Any:
            for shift in (LANES >> k for k in range(1, LANES.bit_length())):
                order = ir.VectorType(_INT32, LANES)([k ^ shift for k in range(LANES)])
                lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, order))
            return builder.extract_element(lanes, _INT32(0))

        totals = [across(builder.load(total)) for total in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.float64, 3)(weight, lag, z, types.intp), generate


def make_room(width: int) -> tuple[Any, Any, Any]:
    """Return work space: for one standardized row, and for vectors over the centred features."""
    stride = -(-width // LANES) * LANES
    memory = np.empty(13 * stride + LANES)  # untouched pages cost nothing
    aligned = memory[-memory.ctypes.data // 8 % LANES :][: 13 * stride]
    return np.empty(width, np.uint32), np.empty(width), aligned.reshape(13, stride)


# These allocate nothing, so they can do without numba's reference counts, whose atomic
# updates would stall the loop at every point.
@compiled(error_model="numpy", _nrt=False)
def learn(
    X: Any, labels: Any, rows: Any, features: Any, centred: Any, states: Any, room: Any
) -> None:
    """Learn from the given rows in turn. `room` is as `make_room` gives it.

    X is the data, indices and row pointers of a canonical CSR matrix, or else a flat dense matrix
    and two empty arrays.
    """
    data, indices, indptr = X
    state, (columns, z, _) = states[0], room
    is_dense, position = len(indptr) == 0, 0
    while position < len(rows):
        if is_dense and state.n_centred == len(features):
            position += _learn_calm(data, labels, rows[position:], features, centred, state, room)
            if position == len(rows):
                break
        row = rows[position]
        label = labels[row]
        state.counts[label] += 1
        seen = state.counts[0] + state.counts[1]
        if is_dense:
            start, count, upcoming, ahead = row * len(features), len(features), 0, 0
        else:
            following = rows[min(position + 1, len(rows) - 1)]
            start, count = indptr[row], indptr[row + 1] - indptr[row]
            upcoming, ahead = indptr[following], indptr[following + 1] - indptr[following]
        for k in range(count, ahead):
            _prefetch(features, _index(indices[upcoming + k]))

        size, enough = 0, (seen + COMMON - 1) // COMMON
        current = lagging = length = 0.0
        for k in range(count):
            if k < ahead:  # spread among the arithmetic, since a burst of fetches stalls it
                _prefetch(features, _index(indices[_index(upcoming + k)]))
            x = np.float64(data[_index(start + k)])
            if abs(x) < MIN_MAGNITUDE:
                continue
            column = _index(k if is_dense else indices[_index(start + k)])
            feature = features[column]
            feature.nonzeros += feature.nonzeros < MAX_NONZEROS
            if feature.slot > 0 or feature.nonzeros >= enough:
                if feature.slot <= 0:
                    _start_centring(column, feature, centred[state.n_centred], state, seen)
                centred[_index(feature.slot - 1)].value = x
                continue
            # Dividing a rare feature by its standard deviation would magnify it, and invite
            # overfitting. It is divided by about its largest size.
            if feature.scale == 0:
                feature.scale = 1 / abs(x)
            elif abs(x) * feature.scale > GROWTH:
                if feature.nonzeros > TRUSTED_POINTS:
                    state.outliers += abs(x) * feature.scale > GROSS
                    x *= GROWTH / (abs(x) * feature.scale)
                _rescale(feature, state, abs(x), 0.0)
            value = x * feature.scale
            feature.slot = (feature.slot - 1) * (abs(value) < SMALL)
            if feature.slot == -SMALL_RUN:
                value = _review_rare(x, feature, state)
            columns[_index(size)], z[_index(size)] = column, value
            size += 1
            current += feature.weight * value
            lagging += feature.lag * value
            length += value * value
        sums = current, lagging, length
        _learn_point(room, size, sums, label, features, centred, state)
        position += 1


@compiled(error_model="numpy", _nrt=False)
def _learn_calm(
    data: Any, labels: Any, rows: Any, features: Any, centred: Any, state: Any, room: Any
) -> int:
    """Learn from dense rows until one needs more than arithmetic, and return how many did not.

    Every feature is centred. Their fields are copied into plain vectors, so that the loops over
    them vectorize. The arithmetic, and the order of each sum, are those of `_learn_point`.
    """
    n, (columns, _, table) = len(features), room
    weight, lag, z, scale, nonzeros = table[0], table[1], table[2], table[3], table[4]
    centre, total, energy, limit, largest = table[5], table[6], table[7], table[8], table[9]
    values, low, high = table[10], table[11], table[12]  # between these, `_tamed` is not needed
    in_order = True
    for k in range(n):
        entry = centred[k]
        feature = features[entry.column]
        if entry.count <= REVIEW_POINTS or state.counts[0] == 0 or state.counts[1] == 0:
            return 0
        in_order &= entry.column == k
        columns[k], weight[k], lag[k] = entry.column, feature.weight, feature.lag
        scale[k], nonzeros[k], centre[k] = feature.scale, feature.nonzeros, entry.centre
        total[k], energy[k], limit[k] = entry.total, entry.energy, entry.limit
        largest[k] = entry.largest
        low[k], high[k] = -math.inf, math.inf
        if feature.scale > 0:
            reach = (OUTLYING - 1) / feature.scale  # a little short, to be safe from rounding
            low[k] = max(entry.low, entry.centre - reach)
            high[k] = min(entry.high, entry.centre + reach)
    done, size = 0, _padded(n)
    for k in range(n, size):  # features that stay at 0 and raise no event
        for vector in range(len(table)):
            table[vector, k] = 0.0
        nonzeros[k] = math.inf
    while done < len(rows) and state.shrink >= MIN_SHRINK:
        row, events, records = data[rows[done] * n : (rows[done] + 1) * n], 0, 0
        upcoming = rows[min(done + 2, len(rows) - 1)] * n
        for k in range(0, n, 8):  # a cache line of float64
            _prefetch(data, upcoming + k)
        seen = state.counts[0] + state.counts[1] + 1.0
        for k in range(n if in_order else 0):
            values[k] = row[k]
        for k in range(0 if in_order else n):
            values[k] = row[columns[k]]
        for k in range(size):
            x = values[k] if abs(values[k]) >= MIN_MAGNITUDE else 0.0
            deviation = x - centre[k]
            event = (x < low[k]) | (x > high[k]) | (energy[k] + deviation * deviation > limit[k])
            events += event | ((x == 0) & (RARE * nonzeros[k] < seen))
            records += abs(x) > largest[k]
            z[k] = x
        if events:
            break
        for k in range(n if records else 0):  # as a rule left out, since masked stores are slow
            largest[k] = max(largest[k], abs(z[k]))
        for k in range(size):
            nonzeros[k] += 1.0 if z[k] != 0 else 0.0
            deviation = z[k] - centre[k]
            total[k] += deviation
            energy[k] += deviation * deviation
            z[k] = deviation * scale[k]
        sums = _dots(weight, lag, z, size)
        state.counts[labels[rows[done]]] += 1
        move, delay = _step(sums, labels[rows[done]], state)
        for k in range(size if move else 0):
            weight[k] += move * z[k]
            lag[k] -= delay * z[k]
        done += 1
    for k in range(n if done else 0):
        entry, feature = centred[k], features[columns[k]]
        feature.weight, feature.lag = weight[k], lag[k]
        feature.nonzeros = min(nonzeros[k], MAX_NONZEROS)
        entry.total, entry.energy, entry.largest = total[k], energy[k], largest[k]
        entry.count += done
    if state.shrink < MIN_SHRINK:
        _fold(features, state)
    return done


@compiled(error_model="numpy", _nrt=False)
def _learn_point(
    room: Any, size: int, sums: Any, label: int, features: Any, centred: Any, state: Any
) -> None:
    """Add the centred features to a point's rare ones, score it, and only then learn from it.

    `sums` are ``weight . z``, ``lag . z`` and ``z . z`` over the `size` features so far.
    """
    (columns, z, table), (current, lagging, length) = room, sums
    weight, lag, standardized = table[0], table[1], table[2]
    seen = state.counts[0] + state.counts[1]
    for slot in range(state.n_centred - 1, -1, -1):  # backwards, as the last fills any gap
        entry = centred[_index(slot)]
        feature = features[entry.column]
        x, entry.value = entry.value, 0.0
        if entry.high < math.inf or abs(x - entry.centre) * feature.scale > OUTLYING:
            x = _tamed(x, feature, entry, state)
        deviation = x - entry.centre
        entry.count += 1
        entry.total += deviation
        entry.energy += deviation * deviation
        entry.largest = max(entry.largest, abs(x))
        if RARE * feature.nonzeros < seen and x == 0:
            _stop_centring(slot, features, centred, state)
            for vector in (weight, lag, standardized):
                vector[slot] = vector[state.n_centred]
            continue
        if entry.energy > entry.limit:
            _restandardize(feature, entry, state)
        value = (x - entry.centre) * feature.scale
        columns[_index(size)], z[_index(size)] = entry.column, value
        size += 1
        weight[_index(slot)], lag[_index(slot)] = feature.weight, feature.lag
        standardized[_index(slot)] = value
    if state.n_centred:
        for slot in range(state.n_centred, _padded(state.n_centred)):
            weight[slot] = lag[slot] = standardized[slot] = 0.0
        own = _dots(weight, lag, standardized, _padded(state.n_centred))
        current, lagging, length = current + own[0], lagging + own[1], length + own[2]
    if state.counts[1 - label] == 0:
        return  # one class alone says nothing about where the other lies
    move, delay = _step((current, lagging, length), label, state)
    for k in range(size if move else 0):
        feature = features[columns[k]]
        feature.weight += move * z[k]
        feature.lag -= delay * z[k]
    if state.shrink < MIN_SHRINK:
        _fold(features, state)


@compiled(error_model="numpy", _nrt=False, inline="always")
def _step(sums: Any, label: int, state: Any) -> tuple[float, float]:
    """Update the state for a point z. Return the multiples of z by which weights and lags move."""
    current, lagging, length = sums
    seen, move, delay = state.counts[0] + state.counts[1], 0.0, 0.0
    state.steps += 1
    t = float(state.steps)
    sign = 2.0 * label - 1.0
    inverse_prior = seen / state.counts[label]
    score = state.shrink * current
    margin = sign * (score + state.bias)
    inverse_mass = 1 / max(state.mass, 1.0)
    averaged = (lagging + state.carry * current) * inverse_mass
    # Scores by older models count for less: the last half of the stream holds 94% of the weight.
    state.histogram[label, _bin(averaged + state.origin)] += t * t * t

    slope = state.duals[label] * inverse_prior
    if margin < 1 and slope > 0:
        state.primal_energy += slope * slope * (length + BIAS_GAIN)
        step = state.step_size * slope / math.sqrt(state.primal_energy)
        # The reward is flat beyond a margin of 1, so even a rare class's step ends there.
        step = sign * min(step, (1 - margin) / (length + BIAS_GAIN))
        move = step / state.shrink
        delay = move * state.carry
        state.bias += step * BIAS_GAIN
        state.squared_norm = max(state.squared_norm + step * (2 * score + step * length), 0.0)
    if state.squared_norm > state.radius * state.radius:
        state.shrink *= state.radius / math.sqrt(state.squared_norm)
        state.squared_norm = state.radius * state.radius

    if state.dual_set == FIXED:
        margin = sign * (averaged + state.bias_sum * inverse_mass)
        state.epoch_counts[label] += 1
        state.epoch_losses[label] += _loss(margin, state.surrogate)
    else:
        _dual_step(state, label, _loss(margin, state.surrogate) * inverse_prior, seen)

    state.mass += t
    state.carry += t * state.shrink
    state.bias_sum += t * state.bias
    return move, delay


@compiled
def _padded(n: int) -> int:
    return (n + LANES - 1) // LANES * LANES


@compiled
def _index(position: Any) -> Any:
    """Make an index unsigned, which spares numba its test for negative ones."""
    return np.uint64(position)


@compiled(error_model="numpy")
def _start_centring(column: int, feature: Any, entry: Any, state: Any, seen: int) -> None:
    state.n_centred += 1
    feature.slot = state.n_centred
    entry.column = column
    entry.centre = entry.total = entry.limit = 0.0
    entry.low, entry.high = math.inf, -math.inf
    entry.count = min(seen - 1, PRIOR_POINTS)
    entry.largest = 1 / feature.scale if feature.scale > 0 else 0.0
    entry.energy = entry.count * (feature.nonzeros - 1) / seen * entry.largest**2


@compiled
def _stop_centring(slot: int, features: Any, centred: Any, state: Any) -> None:
    entry = centred[slot]
    feature = features[entry.column]
    _rescale(feature, state, entry.largest, -entry.centre)
    state.n_centred -= 1
    features[centred[state.n_centred].column].slot = slot + 1
    feature.slot = 0
    centred[slot] = centred[state.n_centred]


@compiled(error_model="numpy")
def _tamed(x: float, feature: Any, entry: Any, state: Any) -> float:
    """Return the value at which x counts, and mend a scale that an early outlier has set."""
    if entry.count < TRUSTED_POINTS or feature.scale == 0:
        return x
    distance = (x - entry.centre) * feature.scale
    if abs(distance) > OUTLYING:
        state.outliers += abs(distance) > GROSS
        x = entry.centre + math.copysign(OUTLYING / feature.scale, distance)
    entry.low, entry.high = min(entry.low, x), max(entry.high, x)
    width = entry.high - entry.low
    if entry.count < REVIEW_POINTS or width / 4 <= ROUNDING * abs(x):
        return x
    if width * feature.scale < 1 / GROWTH:
        state.outliers += width * feature.scale < OUTLYING / GROSS
        centre, spread = (entry.low + entry.high) / 2, width / 4
        _rescale(feature, state, spread, centre - entry.centre)
        entry.centre, entry.total, entry.largest = centre, 0.0, max(-entry.low, entry.high)
        entry.energy = entry.limit = entry.count * spread * spread
    entry.low, entry.high = -math.inf, math.inf
    return x


@compiled(error_model="numpy")
def _review_rare(x: float, feature: Any, state: Any) -> float:
    """Mend a scale that an early outlier has set, after a run of small values. Return x scaled."""
    feature.slot = 0
    if feature.nonzeros <= REVIEW_POINTS:
        state.outliers += abs(x) * feature.scale * GROSS < 1
        _rescale(feature, state, abs(x), 0.0)
    return float(x * feature.scale)


@compiled(error_model="numpy")
def _restandardize(feature: Any, entry: Any, state: Any) -> None:
    """Move a centred feature to its present mean and standard deviation."""
    centre = entry.centre + entry.total / entry.count
    shift = centre - entry.centre
    entry.energy = max(entry.energy + shift * (entry.count * shift - 2 * entry.total), 0.0)
    entry.total -= entry.count * shift
    entry.centre, entry.limit = centre, GROWTH * entry.energy
    spread = math.sqrt(entry.energy / entry.count)
    _rescale(feature, state, spread if spread > ROUNDING * abs(centre) else 0.0, shift)


@compiled(error_model="numpy")
def _rescale(feature: Any, state: Any, spread: float, shift: float) -> None:
    """Give a feature the scale ``1 / spread``, and make up for that and for its centre's shift."""
    growth = min(feature.scale * spread, MAX_WEIGHT_GROWTH)
    before = state.shrink * feature.weight
    state.squared_norm = max(state.squared_norm + before * before * (growth * growth - 1), 0.0)
    feature.scale = 1 / spread if spread > 0 else 0.0
    feature.weight *= growth
    feature.lag *= growth
    state.bias += shift * feature.scale * state.shrink * feature.weight
    lost = shift * feature.scale * (feature.lag + state.carry * feature.weight)
    state.bias_sum += lost
    state.origin += lost / max(state.mass, 1.0)


@compiled
def averaged_weights(features: Any, carry: float, mass: float, out: Any) -> None:
    """Write the averaged weights, in the units of X, into `out`."""
    for k in range(len(features)):
        feature = features[k]
        out[k] = (feature.lag + carry * feature.weight) * (1 / mass) * feature.scale


@compiled
def _fold(features: Any, state: Any) -> None:
    """Bring `shrink` back to 1 and `carry` to 0, leaving the model and its average as they are."""
    for feature in features:
        feature.lag += state.carry * feature.weight
        feature.weight *= state.shrink
    state.shrink, state.carry = 1.0, 0.0


@compiled
def _loss(margin: float, surrogate: int) -> float:
    """Return 1 less the reward."""
    return max(1 - margin, 0.0) if surrogate else 1.0 * (margin <= 0)


@compiled(error_model="numpy")
def _bin(score: float) -> int:
    """Find a score's bin, after squashing the real line into (-1, 1)."""
    return min(int(BINS / 2 * (1 + score / (1 + abs(score)))), BINS - 1)


def bin_edges() -> Any:
    """Return the scores at which one bin gives way to the next."""
    squashed = np.arange(1, BINS) * 2 / BINS - 1
    return squashed / (1 - np.abs(squashed))


@compiled(error_model="numpy")
def _dual_step(state: Any, label: int, loss: float, seen: int) -> None:
    """Take SPADE's step on the duals, given the point's loss divided by its class's prior.

    A reward is estimated as 1 less that, and as 1 for the other class. This has the mean of
    ``r [y = class] / prior``, and far less variance once most points are classified well.
    """
    floor = 1 / math.sqrt(math.sqrt(state.steps)) if state.dual_set == G_MEAN else 0.0
    drift = 1 + floor - conjugate_slope(state.dual_set)
    # The second term keeps the steps of the order of 1 / sqrt(the rarer class's count).
    state.dual_energy += loss * loss + seen / min(state.counts[0], state.counts[1]) / 4
    step = DUAL_STEP / math.sqrt(state.dual_energy)
    own = state.duals[label] - step * (drift - loss)
    other = state.duals[1 - label] - step * drift
    state.duals[label], state.duals[1 - label] = project(state.dual_set, own, other, floor)


@compiled
def conjugate_slope(dual_set: int) -> float:
    """Return s such that the metric's conjugate is ``s * (alpha + beta - 1)`` on its dual set."""
    return 1.0 if dual_set == Q_MEAN else 0.0


@compiled(error_model="numpy")
def project(dual_set: int, alpha: float, beta: float, floor: float) -> tuple[float, float]:
    """Return the nearest point of a dual set; `floor` is what G-mean adds to the rewards."""
    if dual_set == MIN:
        alpha = min(max((1 + alpha - beta) / 2, 0.0), 1.0)
        return alpha, 1 - alpha
    if dual_set == Q_MEAN:
        alpha, beta = max(alpha, 0.0), max(beta, 0.0)
        excess = max(math.sqrt(2 * (alpha * alpha + beta * beta)), 1.0)
        return alpha / excess, beta / excess

    cap = 2.0 if dual_set == H_MEAN else math.sqrt((1 + floor) / floor) / 2
    a, b = min(max(alpha, 0.0), cap), min(max(beta, 0.0), cap)
    if a + b >= _boundary(dual_set, a - b)[0]:
        return a, b
    # The answer is on the curved boundary. Turned by 45 degrees, that is the graph of a convex
    # function, and Newton's method finds where the distance to it is stationary.
    across, up = abs(alpha - beta), alpha + beta
    end = cap if dual_set == H_MEAN else cap - 1 / (4 * cap)
    u = min(across, end)
    while True:
        height, slope, bend = _boundary(dual_set, u)
        residual = u - across + (height - up) * slope
        if u == end and residual <= 0:
            break
        previous = u
        u = min(max(u - residual / (1 + slope * slope + (height - up) * bend), 0.0), end)
        if not abs(u - previous) > NEWTON_STEP:
            break
    height = _boundary(dual_set, u)[0]
    u = math.copysign(u, alpha - beta)
    return max((height + u) / 2, 0.0), max((height - u) / 2, 0.0)


@compiled(error_model="numpy")
def _boundary(dual_set: int, u: float) -> tuple[float, float, float]:
    """Return the least ``alpha + beta`` at ``alpha - beta = u``, and its two derivatives."""
    if dual_set == H_MEAN:  # sqrt(alpha) + sqrt(beta) = sqrt(2)
        return 1 + u * u / 4, u / 2, 0.5
    height = math.sqrt(1 + u * u)  # alpha * beta = 1/4
    return height, u / height, 1 / (height * height * height)
