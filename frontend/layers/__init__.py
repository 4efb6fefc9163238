"""Layers."""

from .input import Input, InputLayer
from .layer import Layer
from .linear import Conv2D, Dense, Embedding
from .normalization import BatchNormalization
from .pooling import AveragePooling2D, GlobalAveragePooling2D, GlobalMaxPooling2D, MaxPooling2D
from .weightless import Activation, Dropout, Flatten, ReLU, Reshape, Softmax

AvgPool2D, MaxPool2D = AveragePooling2D, MaxPooling2D
GlobalAvgPool2D, GlobalMaxPool2D = GlobalAveragePooling2D, GlobalMaxPooling2D

# fmt: off
__all__ = [
    "Activation", "AveragePooling2D", "AvgPool2D", "BatchNormalization", "Conv2D", "Dense", "Dropout", "Embedding",
    "Flatten", "GlobalAveragePooling2D", "GlobalAvgPool2D", "GlobalMaxPool2D", "GlobalMaxPooling2D", "Input",
    "InputLayer", "Layer", "MaxPool2D", "MaxPooling2D", "ReLU", "Reshape", "Softmax",
]
# fmt: on
