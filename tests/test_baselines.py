"""PatchCore, PaDiM and Dinomaly against plain implementations, on timm's own features."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from conftest import metrics_in, run
from scipy import ndimage, special
from scipy.spatial.distance import cdist, mahalanobis
from sklearn.neighbors import NearestNeighbors

from oneclass import Detector, OneClassError, config
from oneclass.features import Features
from oneclass.methods import coreset, dinomaly
from oneclass.methods.context import TrainerSettings, Training
from oneclass.methods.stable_adamw import StableAdamW

SIZE, TRAIN = 64, 12  # pixels; images, after which come three to be scored


def built(name, backbone, **settings):
    settings = {f"method.{key}": value for key, value in settings.items()}
    composed = config.compose(name, backbone, settings | {"backbone.image_size": SIZE})
    method = config.build(composed["method"], "method")
    return method, method.backbone_from(composed)


@pytest.fixture(scope="module")
def pixels(photo):
    crops = [photo.crop((30 * i, 9 * i, 30 * i + 160, 9 * i + 160)) for i in range(TRAIN + 3)]
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255


def resized(pixels, backbone):
    return F.interpolate(pixels, backbone.spec.input_size, mode="area")


def fitted(method, backbone, pixels, steps=None):
    """The model of the training images, and the features of the others."""
    found = backbone(resized(pixels, backbone), method.reads)
    arrays = {name: x[:TRAIN].contiguous().numpy() for name, x in found.items()}
    training = Training(TrainerSettings(max_steps=steps, accelerator="cpu"), backbone, seed=0)
    model = method.fitted(Features.of(**arrays, label=np.zeros(TRAIN, int)), training)
    return model, [found[name][TRAIN:] for name in method.reads]


def stages_by_timm(backbone, pixels, indices):
    network = timm.create_model(backbone.spec.name, True, features_only=True, out_indices=indices)
    with torch.no_grad():
        return network.eval()((resized(pixels, backbone) - backbone.mean) / backbone.std)


def blurred(maps, side, mode, radius=16):
    large = F.interpolate(torch.as_tensor(maps)[:, None], side, mode=mode)[:, 0].numpy()
    return ndimage.gaussian_filter(large, 4, mode="mirror", radius=radius, axes=(1, 2))


@pytest.mark.parametrize(("count", "candidates"), [(1, 16), (150, 16), (150, 1024), (599, 1024)])
def test_the_coreset_is_that_of_the_plain_greedy_rule(digits, monkeypatch, count, candidates):
    monkeypatch.setattr(coreset, "_CANDIDATES", candidates)
    points = np.concatenate(digits)[::2][:600].reshape(-1, 64)
    points = points + np.random.default_rng(0).random(points.shape)  # so that no distances tie
    distances, expected = cdist(points, points), [0]
    while len(expected) < count:
        expected.append(int(distances[expected].min(0).argmax()))
    assert coreset.farthest_first(torch.tensor(points), count).tolist() == expected


def test_a_coreset_of_equal_points_takes_none_twice():
    assert len(set(coreset.farthest_first(torch.ones(2000, 4), 1500).tolist())) == 1500


@pytest.mark.parametrize(("share", "neighbours"), [(0.1, 9), (1, 1)])
def test_patchcore_is_a_weighted_nearest_neighbour_distance(pixels, share, neighbours):
    method, backbone = built("patchcore", "resnet18", coreset_share=share, neighbours=neighbours)
    model, test = fitted(method, backbone, pixels)
    fine, coarse = (F.avg_pool2d(x, 3, 1, 1) for x in stages_by_timm(backbone, pixels, (2, 3)))
    joined = torch.cat([fine, F.interpolate(coarse, scale_factor=2, mode="bilinear")], 1)
    patches, bank = joined.flatten(2).mT.double().numpy(), model.bank.double().numpy()

    to_bank = cdist(normal := np.concatenate(patches[:TRAIN]), bank)
    assert len(bank) == int(share * len(normal))
    assert to_bank.min(0).max() < 0.02  # every row is a training patch
    assert to_bank.min(1).max() < 0.85 * cdist(normal, normal[::10]).min(1).max()

    search, scores, maps = NearestNeighbors(n_neighbors=neighbours).fit(bank), [], []
    for image in patches[TRAIN:]:
        distances, nearest = (x[:, 0] for x in search.kneighbors(image))
        worst = distances.argmax()
        around = bank[search.kneighbors(bank[nearest[worst]][None])[1][0]]
        weight = 1 - special.softmax(cdist(image[worst][None], around)[0])[0]
        scores.append(distances[worst] * (weight if neighbours > 1 else 1))
        maps.append(distances.reshape(8, 8))
    details = model.details(*test)
    assert details["score"].numpy() == pytest.approx(scores, rel=2e-3)
    expected = blurred(np.stack(maps), SIZE, "nearest").reshape(3, 16, 4, 16, 4).mean((2, 4))
    assert details["heatmap"].numpy() == pytest.approx(expected, rel=0.03)


def test_padim_is_a_mahalanobis_distance_at_each_place(pixels):
    method, backbone = built("padim", "resnet18", dimensions=20)
    model, test = fitted(method, backbone, pixels)
    stages = [F.interpolate(x, 16) for x in stages_by_timm(backbone, pixels, (1, 2, 3))]
    drawn = torch.randperm(448, generator=torch.Generator().manual_seed(0))[:20]
    places = torch.cat(stages, 1)[:, drawn].flatten(2).permute(2, 0, 1).double().numpy()
    distances = []
    for x in places:
        inverse = np.linalg.inv(np.cov(x[:TRAIN].T) + 0.01 * np.eye(20))
        distances.append([mahalanobis(row, x[:TRAIN].mean(0), inverse) for row in x[TRAIN:]])
    expected = blurred(np.transpose(distances).reshape(3, 16, 16), SIZE, "bilinear").max((1, 2))
    assert model(*test).numpy() == pytest.approx(expected, rel=2e-3)


class QuadraticAttention(timm.layers.Attention):
    """Linear attention with its whole matrix written out."""

    def forward(self, x, **_):
        q, k, v = self.qkv(x).unflatten(2, (3, self.num_heads, 64)).unbind(2)
        weights = torch.einsum("bihd,bjhd->bhij", F.elu(q) + 1, F.elu(k) + 1)
        mixed = torch.einsum("bhij,bjhd->bihd", weights / weights.sum(3, keepdim=True), v)
        return self.proj(mixed.flatten(2))


def test_dinomaly_rebuilds_the_middle_blocks_in_reverse(pixels):
    method, backbone = built("dinomaly", "dinov2_small", depth=4, batch_size=2)
    model, test = fitted(method, backbone, pixels, steps=3)
    encoder = timm.create_model(backbone.spec.name, True, img_size=backbone.spec.image_size).eval()
    with torch.no_grad():
        images = (resized(pixels[TRAIN:], backbone) - backbone.mean) / backbone.std
        tokens = torch.stack(encoder.get_intermediate_layers(images, range(2, 10)))
        x, outputs = model.bottleneck(tokens.mean(0)), []
        for ours in model.blocks:
            block = timm.models.vision_transformer.Block(384, 6, qkv_bias=True)
            block.attn.__class__, block.norm1.eps, block.norm2.eps = QuadraticAttention, 1e-8, 1e-8
            torch.nn.utils.vector_to_parameters(
                torch.nn.utils.parameters_to_vector(ours.parameters()), block.parameters()
            )
            outputs.append(x := block(x))
    early = F.cosine_similarity(tokens[:4].sum(0), sum(outputs[2:]), dim=2)
    late = F.cosine_similarity(tokens[4:].sum(0), sum(outputs[:2]), dim=2)
    maps = blurred((1 - (early + late) / 2).view(3, 5, 5), 256, "bilinear", radius=2)
    expected = np.sort(maps.reshape(3, -1))[:, -655:].mean(1)
    assert model(*test).numpy() == pytest.approx(expected, rel=1e-3)


def test_dinomalys_loss_cuts_the_easy_patches_gradient_to_a_tenth():
    target, rebuilt = torch.randn(2, 2, 8, 5, generator=torch.Generator().manual_seed(0))
    rebuilt.requires_grad_()
    plain = F.cosine_embedding_loss(target.flatten(1), rebuilt.flatten(1), torch.ones(2))
    mined = dinomaly.cosine_loss(target, rebuilt, easy_share=0.75)
    (full,), (cut,) = (torch.autograd.grad(loss, rebuilt) for loss in (plain, mined))
    similarity = F.cosine_similarity(target, rebuilt, dim=2)
    full[similarity > similarity.quantile(0.25)] /= 10
    torch.testing.assert_close((mined, cut), (plain, full))


def test_dinomalys_rate_rises_for_100_steps_and_falls_to_a_tenth():
    rates = [dinomaly.rate_at(step, 5000) for step in (49, 100, 2550, 5000)]
    assert rates == pytest.approx([0.5, 1, 0.55, 0.1])


def test_stable_adamw_is_adamw_until_a_gradient_jumps():
    ours, stock = (torch.nn.Parameter(torch.linspace(1, 2, 6).double()) for _ in range(2))
    optimizers = StableAdamW([ours], 0.1, 0.1), torch.optim.AdamW([stock], 0.1, weight_decay=0.1)
    optimizers[1].param_groups[0]["amsgrad"] = True

    def moves(gradient):
        decayed = [0.99 * weight.detach() for weight in (ours, stock)]
        for weight, optimizer in zip((ours, stock), optimizers, strict=True):
            weight.grad = torch.full_like(weight, gradient)
            optimizer.step()
        return ours - decayed[0], stock - decayed[1]

    for gradient in (1, 0.5, 0.01):
        torch.testing.assert_close(*moves(gradient))
    short, long = moves(1000)  # its square is then a quarter of the history, so √4 too large
    torch.testing.assert_close(short, long / 2, rtol=1e-2, atol=0)


@pytest.mark.parametrize(
    ("method", "name", "size"),
    [
        ("patchcore", "wide_resnet50_2.racm_in1k", 256),
        ("padim", "resnet18.a1_in1k", 256),
        ("dinomaly", "vit_base_patch14_reg4_dinov2.lvd142m", 392),
    ],
)
def test_each_brings_its_papers_backbone_unless_one_is_given(method, name, size):
    own, given = (config.compose(method, b, {})["backbone"] for b in (None, "dinov2_small"))
    assert (own["name"], own["image_size"]) == (name, size)
    assert given == config.compose("knn", None, {})["backbone"]


def test_an_experiment_takes_the_methods_backbone_unless_one_is_given(train, tmp_path):
    small = "method=padim", "targets=0", "dataset.max_train=3", "dataset.max_test=1"
    run("train", *small, "backbone.image_size=32", "logger=none", f"output_dir={tmp_path}")
    given = train("backbone=dinov2_small", *small, "backbone.image_size=28")
    chosen = [metrics_in(folder)["run"]["backbone"] for folder in (tmp_path, given)]
    assert chosen == ["resnet18", "dinov2_small"]


@pytest.mark.parametrize(
    ("backbone", "layers", "message"),
    [
        ("pixels", None, "pixels has no patch features"),
        ("resnet18", ["layer2", "layer9"], "Unknown layer in method.layers 'layer9'"),
        ("dinov2_small", ["layer2"], "Unknown layer in method.layers 'layer2'"),
        ("resnet18", ["global_pool"], "Not all of method.layers give a feature map"),
        ("resnet18", [["layer2", "layer3"]], "different shapes"),
    ],
)
def test_layers_that_give_no_map_are_refused(digits, backbone, layers, message):
    settings = {"method.layers": layers, "backbone.image_size": 28}
    with pytest.raises(OneClassError, match=message):
        Detector.fit(digits[0][:5], method="patchcore", backbone=backbone, settings=settings)


def test_a_map_is_the_same_whether_or_not_the_network_runs_on(pixels):
    """`fit` asks for the embedding too, and `score` does not. An in-place ReLU comes next."""
    method, backbone = built("patchcore", "resnet18", layers=["layer2.0.bn1"])
    (name,), images = method.reads, resized(pixels[:2], backbone)
    alone = backbone(images, [name])[name]
    assert alone.min() < 0 and torch.equal(backbone(images, [name, "embedding"])[name], alone)
