"""Plain float32 implementations, straight from the papers: the baselines, and tests' references."""

import torch
import torch.nn.functional as F
from torch import nn


def squash(s):
    squared = s.square().sum(-1, keepdim=True)
    return squared / (1 + squared) * s / (squared + 1e-12).sqrt()


class CapsNet(nn.Module):
    """Sabour et al. (2017): every vote W·u is built, then routed."""

    def __init__(self, classes, channels=1, size=28, einsum=False):
        super().__init__()
        self.einsum = einsum
        capsules = 32 * ((size - 17) // 2 + 1) ** 2
        self.conv = nn.Conv2d(channels, 256, 9)
        self.primary = nn.Conv2d(256, 256, 9, stride=2)
        self.W = nn.Parameter(0.01 * torch.randn(capsules, classes, 16, 8))
        self.decoder = nn.Sequential(
            nn.Linear(16 * classes, 512),
            nn.ReLU(),
            nn.Linear(512, 1024),
            nn.ReLU(),
            nn.Linear(1024, channels * size * size),
            nn.Sigmoid(),
        )

    def forward(self, x):
        u = squash(self.primary(self.conv(x).relu()).view(len(x), 8, -1).transpose(1, 2))
        if self.einsum:
            votes = torch.einsum("ijoe,bie->bijo", self.W, u)
        else:  # the usual spelling, which copies W once per image
            votes = (self.W @ u[:, :, None, :, None]).squeeze(-1)
        logits = torch.zeros_like(votes[..., 0])
        for remaining in (2, 1, 0):
            v = squash((logits.softmax(2)[..., None] * votes).sum(1))
            if remaining:
                logits = logits + (votes * v[:, None]).sum(-1)
        return v

    def loss(self, x, labels):
        v = self(x)
        lengths, present = v.norm(dim=2), F.one_hot(labels, v.shape[1]).to(x.dtype)
        margin = present * F.relu(0.9 - lengths) ** 2
        margin = margin + 0.5 * (1 - present) * F.relu(lengths - 0.1) ** 2
        rebuilt = self.decoder((v * present[..., None]).flatten(1))
        return (margin.sum() + 0.0005 * ((rebuilt - x.flatten(1)) ** 2).sum()) / len(x)


class OCCNN(nn.Module):
    """Oza and Patel (2019) on a torchvision VGG or AlexNet. Every step reruns the convolutions."""

    def __init__(self, network, variant="hybrid"):
        super().__init__()
        self.convolutions = network.features.requires_grad_(False)
        fc6, fc7, _ = (layer for layer in network.classifier if isinstance(layer, nn.Linear))
        self.tail = {
            "hybrid": nn.Sequential(fc6, nn.ReLU(), fc7),
            "paper": nn.Sequential(fc6, nn.ReLU(), fc7, nn.ReLU()),
            "released": nn.Sequential(fc6, nn.ReLU(), nn.Dropout(), fc7),
        }[variant]
        self.classifier = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 2))
        if variant == "released":
            self.classifier = nn.Sequential(nn.ReLU(), nn.Linear(4096, 2))

    def embed(self, x):
        return F.instance_norm(self.tail(self.convolutions(x).flatten(1))[:, None])[:, 0]

    def forward(self, x):
        return self.classifier(self.embed(x))

    def loss(self, x):
        normal = self.embed(x)
        logits = self.classifier(torch.cat([normal, 0.01 * torch.randn_like(normal)]))
        return F.cross_entropy(logits, torch.arange(2, device=x.device).repeat_interleave(len(x)))
