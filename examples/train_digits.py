"""Train a small convolutional network on scikit-learn's digits with one compiled step, and then quantize it."""

import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import baton
from baton import relay

BATCH, EPOCHS, RATE, MOMENTUM = 32, 20, 0.05, 0.9
rng, start = np.random.default_rng(0), time.perf_counter()

digits = load_digits()
images = (digits.images[:, None] / 16).astype(np.float32)
train_images, test_images, train_labels, test_labels = train_test_split(
    images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
)


def network(batch):
    """A module whose weights are still inputs, and random values for them."""
    weights = {}

    def layer(name, operator, x, *shape, **attributes):
        weights[f"{name}.weight"] = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
        y = operator(x, relay.var(f"{name}.weight", shape=shape), **attributes)
        return relay.nn.bias_add(y, relay.var(f"{name}.bias", shape=shape[:1]))

    x = relay.var("image", shape=(batch, 1, 8, 8))
    x = relay.nn.relu(layer("conv1", relay.nn.conv2d, x, 32, 1, 3, 3, padding=1))
    x = relay.nn.relu(layer("conv2", relay.nn.conv2d, x, 64, 32, 3, 3, padding=1))
    x = relay.nn.batch_flatten(relay.nn.max_pool2d(x, pool_size=2, strides=2))
    return baton.IRModule.from_expr(layer("head", relay.nn.dense, x, 10, 64 * 4 * 4)), weights


def cross_entropy(logits):
    labels = relay.var("labels", shape=(BATCH,), dtype="int64")
    return relay.nn.nll_loss(relay.nn.log_softmax(logits), labels, relay.ones((10,), "float32"))


def training_step(module, names):
    """One native call, from a batch, the weights and their velocities to the loss, and both after the update."""
    main = baton.value_and_grad(module, names, loss=cross_entropy)["main"]
    (loss, *gradients), inputs = main.body, {param.name_hint: param for param in main.params}
    rate, results = relay.var("rate", shape=()), {"loss": loss}
    for name, gradient in zip(names, gradients, strict=True):
        velocity = MOMENTUM * relay.var(f"{name}.velocity", gradient.checked_type) + gradient
        results |= {name: inputs[name] - rate * velocity, f"{name}.velocity": velocity}
    model = baton.compile(baton.IRModule.from_expr(relay.Tuple(results.values())))
    return lambda values: dict(zip(results, model.run(values).values(), strict=True))


def accuracy(module):
    model = baton.compile(module)
    guesses = [model.run({"image": image[None]})["out0"].argmax() for image in test_images]
    return np.mean(guesses == test_labels)


module, weights = network(BATCH)
step = training_step(module, list(weights))
state = weights | {f"{name}.velocity": np.zeros_like(value) for name, value in weights.items()}
for epoch in range(EPOCHS):
    rate, losses = np.float32(RATE * (1 - epoch / EPOCHS)), []
    for batch in rng.permutation(len(train_images))[: len(train_images) // BATCH * BATCH].reshape(-1, BATCH):
        state = step({"image": train_images[batch], "labels": train_labels[batch], "rate": rate, **state})
        losses.append(state.pop("loss"))
    if epoch % 5 == 4:
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}")

trained = baton.with_weights(network(1)[0], {name: state[name] for name in weights})
print(f"float32: {accuracy(trained):.1%} of {len(test_images)} held-out digits")
small = baton.quantize(trained, ({"image": image[None]} for image in train_images[:256]))
print(f"int8: {accuracy(small):.1%}, after {time.perf_counter() - start:.0f} s in all")
