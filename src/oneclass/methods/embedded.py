"""Methods that first learn an embedding, and then fit something simple on it."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from oneclass.backbones import Backbone
from oneclass.errors import OneClassError
from oneclass.features import Features
from oneclass.methods import inference
from oneclass.methods.base import ClosedFormMethod, Weight
from oneclass.methods.context import Training
from oneclass.methods.lightning import GradientMethod, LightningMethod
from oneclass.models import Model, autoencoders, occnn, tsne_map


class TwoStage(LightningMethod):
    """A method whose first stage, `embedding`, is another method."""

    embedding: GradientMethod

    @property
    def reads(self) -> tuple[str, ...]:
        return self.embedding.reads

    def own_backbone(self) -> Backbone | None:
        return self.embedding.own_backbone()


class Embedded(TwoStage):
    """Fits `scorer` on what `embedding` has learned: OC-SVM+, VAE+OCSVM and DBN+OCSVM."""

    scorer: ClosedFormMethod

    def check_size(self, images: int) -> None:
        self.scorer.check_size(images)

    def fit(self, train: Features, training: Training) -> Model:
        embedding = self.embedding.fitted(train, training)
        learned = inference.apply(embedding.embed, embedding, train)
        if not learned.isfinite().all():
            raise OneClassError("The learned features turned NaN. Lower method.embedding.lr.")
        features = Features.of(embedding=learned.numpy(), label=train["label"].numpy())
        return occnn.Embedded(embedding, self.scorer.fitted(features, training))


class AnoDM(TwoStage):
    """A β-VAE, and a t-SNE map of its codes that new images are placed into one by one."""

    alpha: Weight
    k: PositiveInt
    map_size: PositiveInt
    perplexity: PositiveFloat

    @property
    def standardises(self) -> bool:
        return True

    def check_size(self, images: int) -> None:
        _open_tsne()  # better missed now than after the training

    def fit(self, train: Features, training: Training) -> Model:
        vae = self.embedding.fitted(train, training)
        assert isinstance(vae, autoencoders.VAE)
        mapped = replace(
            train, rows=train.rows[torch.randperm(len(train))[: self.map_size].numpy()]
        )
        codes = inference.apply(vae.embed, vae, mapped)
        points = np.zeros((len(codes), 2))
        if len(codes) > 1:
            tsne = _open_tsne()(
                perplexity=min(self.perplexity, (len(codes) - 1) / 3),
                initialization="random",
                neighbors="exact",
                negative_gradient_method="bh",
                n_jobs=1,  # threads would sum in an order that no seed repeats
                random_state=training.seed,
            )
            points = np.array(tsne.fit(codes.double().numpy()))
        fixed = tsne_map.FixedMap(codes, torch.from_numpy(points), min(self.k, len(codes)))
        return tsne_map.AnoDM(vae, fixed, self.alpha)


def _open_tsne() -> type:
    try:
        from openTSNE import TSNE
    except ImportError:
        raise OneClassError("anodm needs openTSNE. Install it: pip install openTSNE") from None
    return TSNE
