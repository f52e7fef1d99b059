"""Random networks on dense tensors of any shape: images, tokens and rows, with views between."""

import math

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers

WORDS = 23
UNARY = [
    *(layers.relu, layers.tanh, layers.sigmoid, layers.gelu, layers.swish, layers.relu6),
    *(layers.hard_swish, layers.hard_sigmoid, layers.leaky_relu, layers.elu, layers.softplus),
    *(layers.assign, layers.abs, layers.softsign, layers.softmax),
    lambda x: x * 1.0,
    lambda x: 0.5 - x * 0.7,
    lambda x: x * layers.sigmoid(x),
    lambda x: layers.clip(x, -0.4, 0.6),
    lambda x: layers.sqrt(layers.square(x) + 1.0),
    lambda x: layers.dropout(x, 0.25, is_test=True),
    lambda x: 0.5 * x * (1.0 + layers.erf(x / math.sqrt(2.0))),
]
BINARY = [
    *[layers.elementwise_add] * 3,
    *(layers.elementwise_sub, layers.elementwise_mul),
    lambda x, y, axis=-1: layers.elementwise_div(x, layers.square(y) + 1.0, axis),
]


class Network:
    """Each link takes a result, whose first size alone is unknown, and gives another or None."""

    def __init__(self, draw):
        self.draw, self.results, self._feeds = draw, [], {}
        self._lod_level = 0
        kind = draw.choice(["images", "tokens", "rows"])
        widths = [1, 3, 8, 16, 24, 33, 64]
        if kind == "images":
            sizes = [1, 2, 5, 8, 13, 18]
            shape = [draw.choice(widths[:-1]), draw.choice(sizes), draw.choice(sizes)]
        elif kind == "tokens":
            shape = [draw.choice([1, 4, 7, 19]), draw.choice(widths)]
        else:
            shape, self._lod_level = [draw.choice([*widths, 130])], draw.randint(0, 1)
        self.results.append(self.fed(shape))
        links = ANYWHERE + {"images": ON_IMAGES * 3, "tokens": ON_TOKENS * 3, "rows": []}[kind]
        wanted = draw.randint(3, 10)
        while len(self.results) < wanted:
            x = self.results[-1] if draw.random() < 0.85 else draw.choice(self.results)
            if math.prod(x.shape[1:]) > 20_000:
                x = self.results[0]
            if (result := draw.choice(links)(self, x, draw)) is not None:
                self.results.append(result)

    def fed(self, shape, classes=0):
        name, dtype = f"fed_{len(self._feeds)}", "int64" if classes else "float32"
        self._feeds[name] = shape, classes
        variable = fluid.data(name, [None, *shape], dtype, self._lod_level)
        variable.stop_gradient = bool(classes) or self.draw.random() < 0.7
        return variable

    def feed(self, batch, seed):
        random, feed = np.random.default_rng(seed), {}
        lengths = [1] * batch if batch < 4 else [2, *[1] * (batch - 4), 0, 2]
        for name, (shape, classes) in self._feeds.items():
            size = batch, *shape
            values = random.integers(0, classes, size) if classes else random.normal(size=size)
            feed[name] = values if classes else np.float32(values)
            if self._lod_level:
                feed[name] = fluid.create_lod_tensor(feed[name], [lengths], fluid.CPUPlace())
            elif seed % 3 == 2:
                feed[name] = np.asfortranarray(feed[name])
        return feed

    def attr(self, *shape):
        """Weights of one shape are often the same."""
        if self.draw.random() < 0.4:
            return fluid.ParamAttr("shared_" + "_".join(map(str, shape)))
        return fluid.ParamAttr(trainable=self.draw.random() < 0.85)

    def weight(self, *shape):
        weight = layers.create_parameter(list(shape), "float32", attr=self.attr(*shape))
        views = [layers.assign, layers.tanh, lambda x: layers.reshape(x, list(shape))]
        return self.draw.choice(views)(weight) if self.draw.random() < 0.2 else weight

    def like(self, x):
        alike = [each for each in self.results if each.shape == x.shape]
        return self.draw.choice(alike) if alike else self.fed(x.shape[1:])

    def loss(self, x):
        kind = self.draw.randrange(6)
        if kind < 2 or len(x.shape) > 2:
            if kind % 3 == 0:
                return layers.mean(x)
            if kind % 3 == 1:
                return layers.reduce_mean(layers.square(layers.reduce_mean(x, 0) - 0.3))
            x = layers.fc(x, self.draw.choice([1, 5]))
        label = self.fed([1], x.shape[1])
        if kind % 2:
            return layers.mean(layers.softmax_with_cross_entropy(x, label, ignore_index=1))
        return layers.mean(layers.cross_entropy(layers.softmax(layers.tanh(x)), label))


def inner_axis(x, draw):
    return draw.randrange(1, len(x.shape))


def unary(net, x, draw):
    for _ in range(draw.randint(1, 3)):
        x = draw.choice(UNARY)(x)
    return x


def binary(net, x, draw):
    y = net.like(x)
    return layers.sums([x, y, x]) if draw.random() < 0.2 else draw.choice(BINARY)(x, y)


def broadcast(net, x, draw):
    axis, combine = inner_axis(x, draw), draw.choice(BINARY)
    match draw.randrange(5):
        case 0:
            return combine(x, net.weight(x.shape[axis]), axis)
        case 1:
            return combine(x, net.weight(1, *(draw.choice([1, size]) for size in x.shape[1:])))
        case 2:
            return combine(x, layers.reduce_mean(net.like(x), draw.choice([0, axis]), True))
        case 3:
            return combine(x, net.fed([draw.choice([1, size]) for size in x.shape[1:]]))
    return combine(x, layers.mean(net.like(x)))


def reduced(net, x, draw):
    reduce = draw.choice([layers.reduce_sum, layers.reduce_mean])
    axes = sorted({inner_axis(x, draw), inner_axis(x, draw)})
    return layers.tanh(reduce(x, axes, len(axes) == len(x.shape) - 1 or draw.random() < 0.5))


def viewed(net, x, draw):
    axis, rank = inner_axis(x, draw), len(x.shape)
    size = x.shape[axis]
    match draw.randrange(5):
        case 0:
            return layers.transpose(x, [0, *draw.sample(range(1, rank), rank - 1)])
        case 1:
            return layers.reshape(x, [draw.choice([0, -1]), *x.shape[:0:-1]])
        case 2:
            start = draw.choice([0, size - 1, draw.randrange(size)])
            return layers.slice(x, [axis], [start], [draw.choice([start + 1, size + 3])])
        case 3 if rank > 2:
            return x[:, draw.choice([0, -1])]
    return layers.unsqueeze(x, [axis]) if rank < 4 else layers.flatten(x)


def gated(net, x, draw):
    axis = inner_axis(x, draw)
    if not (counts := [count for count in (2, 3, 4) if x.shape[axis] % count == 0]):
        return None
    parts = layers.split(x, draw.choice(counts), axis)
    return draw.choice(UNARY)(parts[-1]) * layers.sigmoid(draw.choice(parts)) + draw.choice(parts)


def joined(net, x, draw):
    join = layers.stack if len(x.shape) < 4 and draw.random() < 0.4 else layers.concat
    return join([x, net.like(x)], inner_axis(x, draw))


def connected(net, x, draw):
    axis, size = draw.choice([1, len(x.shape) - 1]), draw.choice([x.shape[-1], 1, 7, 16, 70])
    act = draw.choice([None, None, "relu", "tanh", "sigmoid", "gelu"])
    attr = net.attr(math.prod(x.shape[axis:]), size)
    return layers.fc(x, size, axis, attr, draw.choice([None, False]), act)


def multiplied(net, x, draw):
    if len(x.shape) > 2 and draw.random() < 0.6:
        flip = draw.random() < 0.5
        return layers.matmul(x, net.like(x), flip, not flip, 1 / x.shape[-1 - flip])
    flip, shape = draw.random() < 0.5, [x.shape[-1], draw.choice([x.shape[-1], 5])]
    return layers.matmul(x, net.weight(*shape[:: -1 if flip else 1]), transpose_y=flip)


def normalized(net, x, draw):
    if draw.random() < 0.7:
        x = draw.choice([binary, broadcast, unary])(net, x, draw)
        affine = draw.random() < 0.7, draw.random() < 0.7
        return layers.layer_norm(x, *affine, inner_axis(x, draw), epsilon=0.1)
    centered = x - layers.reduce_mean(x, -1, True)
    variance = layers.reduce_mean(layers.square(centered), -1, True)
    return centered * layers.rsqrt(variance + 0.1) * net.weight(x.shape[-1])


def stopped(net, x, draw):
    constant = draw.choice(UNARY)(net.like(x))
    constant.stop_gradient = True
    return draw.choice(BINARY)(x, constant)


def taped(net, x, draw):
    """Operators without a `vjp` rule, and other dtypes."""
    axis = inner_axis(x, draw)
    match draw.randrange(6):
        case 0:
            return layers.reverse(x, axis)
        case 1:
            return layers.cast(layers.tanh(layers.cast(x, "float64") * 0.5), "float32")
        case 2:
            return x * layers.cast(net.fed(x.shape[1:], 3), "float32")
        case 3:
            return layers.expand(x, [1 + (each == axis) for each in range(len(x.shape))])
        case 4:
            table = layers.tanh(net.weight(WORDS, x.shape[-1]))
            rows = net.weight(WORDS, x.shape[-1]) + table
            return x + layers.reduce_mean(layers.gather(rows, layers.assign(np.int64([1, 1]))), 0)
    y, positive = net.like(x), layers.mean(net.results[0]) > 0
    return y + layers.cond(positive, lambda: x * y, lambda: layers.tanh(x))


def recurrent(net, x, draw):
    if len(x.shape) != 3:
        return None
    steps, size = layers.transpose(x, [1, 0, 2]), draw.choice([16, 20])
    rnn = layers.StaticRNN()
    with rnn.step():
        step = rnn.step_input(steps)
        state = rnn.memory(None, [-1, size], step, 0.1, ref_batch_dim_idx=1)
        gates = layers.split(layers.fc(layers.concat([step, state], 1), 2 * size), 2, 1)
        new_state = state * layers.sigmoid(gates[0]) + layers.tanh(gates[1])
        rnn.update_memory(state, new_state)
        rnn.step_output(draw.choice([state, new_state, gates[1]]))
    return layers.reshape(layers.transpose(rnn(), [1, 0, 2]), [-1, x.shape[1], size])


def embedded(net, x, draw):
    def rows(width):
        ids, attr = net.fed([*x.shape[1:-1], 1], WORDS), net.attr(WORDS, width)
        padding = draw.choice([None, 2])
        return layers.embedding(ids, [WORDS, width], draw.random() < 0.6, False, padding, attr)

    width = x.shape[-1]
    match draw.randrange(4):
        case 0:
            return layers.concat([rows(4), rows(4), *draw.choice([[], [x]])], len(x.shape) - 1)
        case 1:
            return layers.sums([rows(width), rows(width)]) * x
        case 2:
            return layers.matmul(x + rows(width), net.weight(WORDS, width), transpose_y=True)
    return x + rows(width)


def attended(net, x, draw):
    if len(x.shape) != 3:
        return None
    heads, depth, length = draw.choice([1, 2, 3]), draw.choice([1, 4, 17]), x.shape[1]

    def split(source):
        wide = layers.fc(source, heads * depth, 2)
        return layers.transpose(layers.reshape(wide, [0, 0, heads, depth]), [0, 2, 1, 3])

    q = split(x)
    k, v = (q if draw.random() < 0.2 else split(net.like(x)) for _ in "kv")
    scores = layers.matmul(q * 0.5 if draw.random() < 0.5 else q, k, transpose_y=True, alpha=0.7)
    shape = [draw.choice([1, size]) for size in (heads, length, length)]
    if draw.random() < 0.7:
        scores += net.fed(shape) if draw.random() < 0.7 else net.weight(1, *shape)
    weights = layers.softmax(scores)
    weights = layers.dropout(weights, 0.1, is_test=True) if draw.random() < 0.3 else weights
    merged = layers.transpose(layers.matmul(weights, v), [0, 2, 1, 3])
    return layers.fc(layers.reshape(merged, [0, 0, heads * depth]), x.shape[2], 2) + x


def on_images(link):
    """The link takes the layout and the number of channels too."""

    def linked(net, x, draw):
        if len(x.shape) != 4:
            return None
        if draw.random() < 0.8:
            return link(net, x, draw, "NCHW", x.shape[1])
        last = link(net, layers.transpose(x, [0, 2, 3, 1]), draw, "NHWC", x.shape[1])
        return layers.transpose(last, [0, 3, 1, 2])

    return linked


@on_images
def convolved(net, x, draw, layout, channels):
    for kind in draw.choice(["-", "-", "3", "t", "d", "pd", "dp", "pdp"]):
        filters = channels if kind == "d" else draw.choice([channels, 1, 6, 16, 40])
        options = {"data_format": layout, "bias_attr": draw.choice([None, False])}
        options["groups"] = channels if kind == "d" else 1
        if kind in "-t":
            options["groups"] = draw.choice([1, math.gcd(channels, filters)])
        size = [{"p": 1, "3": 3}.get(kind) or draw.choice([1, 2, 3, 3, 5]) for _ in "hw"]
        if kind == "t":
            options |= {"stride": draw.choice([1, 2]), "padding": [(n - 1) // 2 for n in size]}
            out = layers.conv2d_transpose(x, filters, filter_size=size, **options)
        else:
            dilation = draw.choice([1, 1, 2]) if kind in "-d" else 1
            least = [(each - 1) * dilation for each in size]
            uneven = [n for each in least for n in (each // 3, each - each // 3 + 1)]
            paddings = ["SAME", [(each + 1) // 2 for each in least], uneven]
            options["padding"] = 0 if kind == "p" else draw.choice(paddings)
            options["stride"] = draw.choice([1, 1, 2, [1, 3]]) if kind in "-d" else 1
            out = layers.conv2d(x, filters, size, dilation=dilation, **options)
        if draw.random() < 0.4:
            out = layers.batch_norm(out, epsilon=0.1, data_layout=layout)
        for step in draw.choice(["", "a", "a", "ra", "ar"]):
            if step == "a":
                out = draw.choice(UNARY)(out)
            elif out.shape == x.shape:
                out = draw.choice([lambda a, b: a + b, lambda a, b: b + a])(out, x)
        x, channels = out, filters
    return x


@on_images
def resampled(net, x, draw, layout, channels):
    kind, size = draw.choice(["max", "avg"]), draw.choice([2, 3])
    match draw.randrange(6):
        case 0:
            return x * layers.pool2d(x, pool_type=kind, global_pooling=True, data_format=layout)
        case 1:
            flags = {flag: draw.random() < 0.5 for flag in ("ceil_mode", "exclusive")}
            return layers.pool2d(x, 3, kind, size - 1, 1, data_format=layout, **flags)
        case 2:
            options = {"data_layout": layout, "use_global_stats": size == 2}
            return layers.batch_norm(x, "relu", epsilon=0.1, **options)
        case 3:
            return layers.group_norm(x, math.gcd(channels, size), 0.1, data_layout=layout)
        case 4:
            return layers.prelu(x, draw.choice(["all", "channel"]))
    resize, shape = draw.choice([layers.resize_bilinear, layers.resize_nearest]), [size * 3, 7]
    return resize(x, shape, align_corners=draw.random() < 0.5, data_format=layout)


ANYWHERE = [unary, binary, broadcast, viewed, connected] * 2
ANYWHERE += [reduced, gated, joined, multiplied, normalized, stopped, embedded, taped]
ON_TOKENS = [attended, attended, normalized, recurrent]
ON_IMAGES = [convolved, convolved, convolved, resampled]
