"""The models of cpu_steps.py in eager PyTorch."""

import cpu_workloads as sizes
import torch
from torch import nn
from torch.nn import functional


class Trainer:
    def __init__(self, model: str, channels_last: bool) -> None:
        torch.manual_seed(0)
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        self.model = {"mlp": _mlp, "convnet": _convnet, "gpt": _Gpt}[model]().to(memory_format=self._layout)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.parameters = sum(weight.numel() for weight in self.model.parameters())

    def prepare(self, batch: sizes.Batch) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = map(torch.from_numpy, batch)
        if x.ndim == 4:  # one channel is contiguous in both layouts, so only a clone is sure to set the strides
            x = x.permute(0, 3, 1, 2).clone(memory_format=self._layout)
        return x, y.flatten()

    def step(self, x: torch.Tensor, y: torch.Tensor) -> float:
        self.optimizer.zero_grad()
        loss = functional.cross_entropy(self.model(x).flatten(0, -2), y)
        loss.backward()
        self.optimizer.step()
        return loss.item()


def _mlp() -> nn.Module:
    first, second = nn.Linear(sizes.MLP_FEATURES, sizes.MLP_WIDTH), nn.Linear(sizes.MLP_WIDTH, sizes.MLP_WIDTH)
    last = nn.Linear(sizes.MLP_WIDTH, sizes.CLASSES)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), last)


def _convnet() -> nn.Module:
    stack, channels, side = list[nn.Module](), 1, sizes.IMAGE_SIDE
    for filters in sizes.FILTERS:
        stack += [nn.Conv2d(channels, filters, 3, padding=1), nn.BatchNorm2d(filters)]
        stack += [nn.ReLU(inplace=True), nn.MaxPool2d(2)]
        channels, side = filters, side // 2
    stack += [nn.Flatten(), nn.Linear(channels * side * side, sizes.HEAD_WIDTH), nn.ReLU(inplace=True)]
    return nn.Sequential(*stack, nn.Linear(sizes.HEAD_WIDTH, sizes.CLASSES))


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width, hidden = sizes.GPT_WIDTH, sizes.GPT_HIDDEN
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = (part.unflatten(-1, (sizes.GPT_HEADS, -1)).transpose(1, 2) for part in self.project(x).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = sizes.GPT_WIDTH
        self.embed = nn.Embedding(sizes.VOCABULARY, width)
        self.positions = nn.Parameter(torch.randn(sizes.TOKENS, width) * 0.02)
        blocks = [_Block() for _ in range(sizes.GPT_LAYERS)]
        self.stack = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, sizes.VOCABULARY))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.stack(self.embed(tokens) + self.positions)
