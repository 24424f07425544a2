"""The steps of `images.decoding.pixels` as ONNX functions, for frames of any size.

They give Pillow's bytes exactly. ONNX's own `Resize` rounds differently, and a score can tell.
Frames are (batch, channels, height, width). Pillow's integer sums are exact as doubles.
"""

# mypy: ignore-errors
# ruff: noqa: SIM108
# ONNX Script compiles these from their source. It has types of its own, and no `x if y else z`.

from onnxscript import BOOL, DOUBLE, FLOAT, INT64, UINT8, script
from onnxscript import opset20 as op

# Each filter is a cubic in the distance up to 1, and another up to 2. The highest power is first.
FILTERS = {
    "bilinear": [[0, 0, -1, 1], [0, 0, 0, 0]],
    "bicubic": [[1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]],
}
_RUN = 16  # outputs that share one matrix product
_IN_RUNS = [-1, _RUN, 1]
_ONE = 2**22  # in the fixed point of Pillow's filter weights


@script()
def _double(x):
    return op.Cast(x, to=DOUBLE.dtype)


@script()
def _count(length):
    """Return 0, 1, ... below `length`, as doubles."""
    return _double(op.Range(0, op.Cast(length, to=INT64.dtype), 1))


@script()
def _last_axis_first(x):
    """Turn (a, b, c, d) into (d, a, b, c). Runtimes transpose a matrix fastest."""
    order = op.Gather(op.Shape(x), [3, 0, 1, 2])
    return op.Reshape(op.Transpose(op.Flatten(x, axis=3)), order)


@script()
def as_planes(image):
    """Turn (batch, height, width, channels) into frames."""
    return op.Transpose(image, perm=[0, 3, 1, 2])


@script()
def have_shape(frames, aspects, size):
    """Say for each frame if its aspect ratio lies between two, or it is resized to `size`."""
    own = op.Shape(frames, start=2)
    aspect = _double(own[1]) / _double(own[0])
    alike = op.And(aspects[0] <= aspect, aspect <= aspects[1])
    ready = op.And(own[0] == size[0], own[1] == size[1])
    return op.Expand(op.Or(alike, ready), op.Shape(frames, end=1))


@script()
def and_finite(sound, frames):
    """Clear `sound` for each frame that holds NaN or infinity."""
    return op.And(sound, op.Not(op.IsNaN(op.ReduceSum(frames - frames, [1, 2, 3], keepdims=0))))


@script()
def to_bytes(frames, black, gain):
    """Scale deep frames as `Levels.to_bytes` does, in the precision that `black` has."""
    scaled = op.Round((op.CastLike(frames, black) - black) * gain)
    return op.Cast(op.Clip(scaled, 0, 255), to=UINT8.dtype)


@script()
def _nearest(length, stretched):
    """Index `length` pixels for each of `stretched`. Pillow adds its steps up, errors and all."""
    step = _double(length) / _double(stretched)
    steps = op.Where(_count(stretched) == 0, step / 2, step)
    return op.Cast(op.CumSum(steps, 0), to=INT64.dtype)


@script()
def only_inside(frames, region):
    """Paint the outside of the stretched (height, width) region in the inside's mean colour."""
    size, own = op.Shape(frames), op.Shape(region)
    columns = op.Gather(op.Transpose(region), _nearest(own[1], size[3]))
    mask = op.Gather(op.Transpose(columns), _nearest(own[0], size[2]))
    inside = op.Cast(mask, to=BOOL.dtype)
    # A row's sum is exact as a float.
    weights = op.Cast(mask, to=FLOAT.dtype)
    rows = op.ReduceSum(op.Cast(frames, to=FLOAT.dtype) * weights, [3])
    area = op.ReduceSum(_double(op.ReduceSum(weights, [1])))
    mean = op.Round(op.ReduceSum(_double(rows), [2]) / op.Max(area, 1))
    return op.Where(inside, frames, op.Cast(mean, to=UINT8.dtype))


@script()
def _block_lengths(length, factor):
    """Cut `length` pixels into blocks of `factor`, of which the last may be shorter."""
    starts = op.Range(0, length, factor)
    return op.Cast(op.Min(length - starts, factor), to=FLOAT.dtype)


@script()
def _reduced(frames, factors, pillow):
    """Average blocks of `factors` (rows, columns), as `Image.reduce` does."""
    size = op.Shape(frames, start=2)
    padding = op.Concat([0, 0], op.Mod(-size, factors), axis=0)
    padded = op.Pad(frames, padding, None, [2, 3])
    tall, wide = factors[0:1], factors[1:2]
    # The rows are summed as a product, which spares a wider copy of the whole frame.
    bands = op.Reshape(padded, op.Concat([0, 0, -1], tall, op.Shape(padded, start=3), axis=0))
    ones = op.Cast(op.Expand(1, op.Concat([1], tall, axis=0)), to=UINT8.dtype)
    rows = op.Reshape(op.MatMulInteger(ones, bands), op.Concat([0, 0, 0, -1], wide, axis=0))
    sums = op.ReduceSum(rows, [4], keepdims=0)
    heights, widths = _block_lengths(size[0], factors[0]), _block_lengths(size[1], factors[1])
    areas = op.Unsqueeze(heights, [1]) * widths
    # Pillow divides in 24-bit fixed point. From 13.1, it does so only for whole blocks of 1×3,
    # 3×1, 3×3 and 5×5, and is otherwise exact: for that, half is added against rounding errors.
    area = op.Cast(tall * wide, to=FLOAT.dtype)
    special = op.Or(area == 3, op.And(tall == wide, tall <= 5))
    fixed = op.Or(pillow < 1301, op.And(special, areas == area))
    shares = op.Where(fixed, op.Floor(16777216 / areas) / 16777216, 1 / areas)
    halves = op.Floor(areas / 2) + op.Cast(op.Not(fixed), to=FLOAT.dtype) / 2
    return op.Cast((_double(sums) + _double(halves)) * _double(shares), to=UINT8.dtype)


@script(default_opset=op)
def _cubic(x, c):
    return ((c[0] * x + c[1]) * x + c[2]) * x + c[3]


@script()
def _resampled(x, extent, length, cubics):
    """Resample the first `extent` pixels along the first axis to `length`.

    The matrix of weights is a narrow band, so each run of outputs takes only the pixels near it.
    """
    last = _double(op.Shape(x)[0] - 1)
    scale = _double(extent) / _double(length)
    width = op.Max(scale, 1)
    outputs = op.Min(_count((length + _RUN - 1) / _RUN * _RUN), _double(length - 1))
    centres = op.Reshape((outputs + 0.5) * scale, _IN_RUNS)
    taps = op.Floor(centres[:, 0:1] - 2 * width) + _count(_RUN * scale + 4 * width + 2)
    within = op.Clip(taps, 0, last)
    distance = op.Abs((taps - centres + 0.5) * (1 / width))
    near = _cubic(distance, cubics[0]) * _double(distance < 1)
    far = _cubic(distance, cubics[1]) * _double(op.And(distance >= 1, distance < 2))
    weights = (near + far) * _double(taps == within)
    weights = weights / op.ReduceSum(weights, [2])
    weights = op.Sign(weights) * op.Floor(op.Abs(weights) * _ONE + 0.5) / _ONE

    indices = op.Cast(op.Squeeze(within, [1]), to=INT64.dtype)
    sums = op.MatMul(weights, _double(op.Gather(op.Flatten(x), indices)))
    rounded = op.Cast(op.Clip(sums + 0.5, 0, 255), to=UINT8.dtype)
    whole = op.Reshape(rounded, op.Concat([-1], op.Shape(x, start=1), axis=0))
    return op.Slice(whole, [0], op.Unsqueeze(length, [0]))


@script()
def resized(frames, size, cubics, reducing_gap, pillow):
    """Resize to `size` (height, width) as `Image.resize` does, and give three channels.

    `pillow` is the version to follow, such as 1103 for 11.3. It rounds after each axis, so their
    order shows: the width comes first, except from 13 where the height shrinks over twice as much.
    """
    own = op.Shape(frames, start=2)
    factors = op.Max(own / size / reducing_gap, 1)
    if op.ReduceMax(factors, keepdims=0) > 1:
        small = _reduced(frames, factors, pillow)
    else:
        small = op.Identity(frames)
    excess = op.Shape(small, start=2) - size
    swap = op.And(pillow >= 1300, excess[0] > op.Max(2 * excess[1], 0))
    order = op.Where(swap, [0, 1], [1, 0])
    extents = op.Gather(op.Cast(_double(own) / _double(factors), to=FLOAT.dtype), order)
    lengths = op.Gather(size, order)
    if swap:
        lines = op.Transpose(small, perm=[2, 0, 1, 3])
    else:
        lines = _last_axis_first(small)
    once = _resampled(lines, extents[0], lengths[0], cubics)
    twice = _resampled(_last_axis_first(once), extents[1], lengths[1], cubics)
    if swap:
        planes = op.Transpose(twice, perm=[2, 3, 1, 0])
    else:
        planes = op.Transpose(twice, perm=[2, 3, 0, 1])
    return op.Expand(planes, [1, 3, 1, 1])
