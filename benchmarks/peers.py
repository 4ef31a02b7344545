"""The other side: easyfsl, torchvision and timm, used as their documentation shows."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from easyfsl.samplers import TaskSampler
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from fslib.models import Network

WORKERS = min(os.cpu_count() or 1, 12)


class Sampler(TaskSampler):
    """easyfsl 1.5's constructor passes its base class an argument that PyTorch has removed."""

    def __init__(self, dataset: Any, shots: int, tasks: int) -> None:
        self.n_way, self.n_shot, self.n_query, self.n_tasks = 5, shots, 15, tasks
        self.items_per_label: dict[int, list[int]] = {}
        for item, label in enumerate(dataset.get_labels()):
            self.items_per_label.setdefault(label, []).append(item)


class Folder(ImageFolder):
    """Image files with the usual transforms for a network."""

    def __init__(self, folder: Path, network: Network, augment: bool = False) -> None:
        shape = network.architecture
        resize = [transforms.Resize((shape.size, shape.size))]
        crop = [transforms.RandomResizedCrop(shape.size), transforms.RandomHorizontalFlip()]
        finish = [transforms.ToTensor(), transforms.Normalize(shape.mean, shape.std)]
        super().__init__(folder, transforms.Compose([*(crop if augment else resize), *finish]))

    def get_labels(self) -> list[int]:
        return self.targets


def backbone(network: Network) -> nn.Module:
    """The very same layers and weights, in PyTorch's default layout, ending in an embedding."""
    model = nn.Sequential(copy.deepcopy(network.encoder), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def loader(dataset: Any, device: torch.device, **options: Any) -> DataLoader:
    """Workers stay alive between rounds, so that the peer does not pay for starting them."""
    gpu = device.type == "cuda"
    return DataLoader(
        dataset, num_workers=WORKERS, persistent_workers=True, pin_memory=gpu, **options
    )


def task_loader(dataset: Any, device: torch.device, tasks: int) -> DataLoader:
    sampler = Sampler(dataset, 1, tasks)
    return loader(dataset, device, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
