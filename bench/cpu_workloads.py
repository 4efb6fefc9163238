"""The sizes and data of the models that cpu_steps.py times, which every framework shares."""

import numpy as np

# For each model: the most that our time may be, over PyTorch's.
BOUNDS = {"mlp": 1.1, "convnet": 0.8, "gpt": 1.0}

CLASSES = 10
MLP_BATCH, MLP_FEATURES, MLP_WIDTH = 256, 784, 512
IMAGE_BATCH, IMAGE_SIDE, FILTERS, HEAD_WIDTH = 128, 28, (32, 64), 128
SEQUENCES, TOKENS, VOCABULARY = 12, 64, 65
GPT_LAYERS, GPT_HEADS, GPT_WIDTH, GPT_HIDDEN = 4, 4, 128, 512

Batch = tuple[np.ndarray, np.ndarray]


def batches(model: str, count: int) -> list[Batch]:
    """Random labels, the low ones more common, so that the loss falls but stays far from zero.

    A model would memorise one repeated batch, and its gradients would sink into denormals, which are slow.
    """
    rng = np.random.default_rng(0)

    def labels(classes: int, *shape: int) -> np.ndarray:
        odds = 0.5 ** np.linspace(0, 9, classes)
        return rng.choice(classes, shape, p=odds / odds.sum())

    if model == "gpt":
        texts = labels(VOCABULARY, count, SEQUENCES, TOKENS + 1)
        return [(text[:, :-1].copy(), text[:, 1:].copy()) for text in texts]
    shape = (MLP_BATCH, MLP_FEATURES) if model == "mlp" else (IMAGE_BATCH, IMAGE_SIDE, IMAGE_SIDE, 1)
    return [(rng.standard_normal(shape, np.float32), labels(CLASSES, shape[0])) for _ in range(count)]
