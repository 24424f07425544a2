"""The timings of `make gpu-check`. Each yields rows of a name, our seconds and the plain ones."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks import capsnet, inputs, occnn, random_weights
from oneclass import Detector, config
from oneclass.features import Features
from oneclass.methods.context import TrainerSettings, Training
from oneclass.runtime import process


@dataclass
class Bench:
    """Times on a GPU at full size, or on the CPU at toy size."""

    device: str
    scratch: Path

    def __post_init__(self):
        process.prepare()  # as the commands do

    def sized(self, full, toy):
        return full if self.device == "cuda" else toy

    def seconds(self, work, *arguments):
        """Time a second call, since the first also loads and plans the GPU's kernels."""
        for _ in range(self.sized(2, 1)):
            start = time.perf_counter()
            work(*arguments)
            if self.device == "cuda":
                torch.cuda.synchronize()
        return time.perf_counter() - start

    def settings(self, backbone):
        return {
            "trainer.accelerator": self.device,
            "backbone.weights": str(random_weights.write(backbone, self.scratch)),
            "cache_dir": str(self.scratch / "cache"),
        }

    def step_seconds(self, composed, features, steps):
        """Time a training through the real loop, with its set-up shared among the steps."""
        method = config.build(composed["method"], "method")
        trainer = TrainerSettings(max_steps=steps, accelerator=self.device)
        backbone = method.backbone_from(composed).placed(trainer.device, "auto")
        return self.seconds(method.fitted, features, Training(trainer, backbone, seed=0)) / steps

    def occnn(self):
        batch, steps = self.sized((64, 200), (2, 1))
        composed = config.compose("occnn", "vgg16", self.settings("vgg16"))
        backbone = config.build(composed["backbone"], "backbone")
        backbone = backbone.placed(torch.device(self.device), "auto")
        images = torch.rand(batch, 3, 224, 224, device=self.device)
        image = self.seconds(backbone, images, ["trunk"]) / batch
        trunk = backbone(images, ["trunk"])["trunk"].cpu().numpy()
        features = Features.of(trunk=trunk, label=np.zeros(batch, int))
        step = self.step_seconds(composed, features, steps)
        plain_step, plain_image = occnn.papers_loop(self.device, batch, self.sized(20, 1))
        yield "OC-CNN on VGG16, a step", step, plain_step
        yield "OC-CNN on VGG16, an image's features", image, plain_image

    def capsnet(self):
        batch, steps = self.sized((capsnet.BATCH, 300), (9, 2))
        composed = config.compose(
            "capsnet", None, {"method.batch_size": batch, "method.width": 256}
        )
        pixels = torch.rand(batch, 1, 28, 28).numpy()
        features = Features.of(pixels=pixels, label=np.arange(batch) % 9)
        step = self.step_seconds(composed, features, steps)
        for name, einsum in (("the textbook's", False), ("einsum's", True)):
            plain = capsnet.textbook_step(einsum, self.device, batch, steps)
            yield f"CapsNet, a step, against {name}", step, plain

    def details(self):
        good, new, side, image_size = self.sized((50, 200, 1024, 224), (8, 2, 128, 56))
        frames = [np.asarray(inputs.picture((side, side))) for _ in range(good + new)]
        settings = self.settings("dinov2_small") | {"backbone.image_size": image_size}
        for detail in ("fast", "normal", "fine"):
            detector = Detector.fit(frames[:good], detail=detail, settings=settings)
            ours = self.seconds(detector.score, frames[good:])
            size = detector.extractor.backbone.spec.input_size
            plain = self.seconds(PlainPatches(frames[:good], size, self.device), frames[good:])
            yield f"--detail {detail}, scoring a frame of {side}×{side}", ours / new, plain / new


class PlainPatches:
    """timm's DINOv2 in float32 on every patch at one size, and a search of all good patches."""

    def __init__(self, good, size, device):
        self.size, self.device = size, device
        self.network = random_weights.network("dinov2_small", img_size=size).to(device)
        self.bank = torch.cat([self.patches(frame) for frame in good])

    @torch.no_grad()
    def patches(self, frame):
        resized = np.array(Image.fromarray(frame).resize(self.size[::-1]))
        x = torch.from_numpy(resized).to(self.device).permute(2, 0, 1)[None] / 255
        return F.normalize(self.network.forward_features(x)[0, 1:], dim=1)

    def __call__(self, frames):
        distances = (1 - (self.patches(frame) @ self.bank.T).amax(1) for frame in frames)
        return [d.topk(max(len(d) // 100, 1)).values.mean().item() for d in distances]
