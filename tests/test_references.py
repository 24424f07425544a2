"""Each method against something written independently of it."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import BernoulliRBM
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, OneClassSVM
from torch import nn

from benchmarks import textbook
from oneclass import OneClassError, backbones, config
from oneclass.features import Features
from oneclass.methods.context import TrainerSettings, Training
from oneclass.methods.gaussian import principal_axes
from oneclass.models import tsne_map
from oneclass.models.tail import Tail
from oneclass.runtime import kernels

PIXELS = backbones.pixels(8, 1)
SHALLOW = [
    "ocsvm",
    "bsvm",
    "svdd",
    "mpm",
    "knn",
    "mahalanobis",
    "ocnn_linear",
    "ocnn_sigmoid",
    "ocnn_relu",
]


def method(name, **settings):
    settings = {f"method.{key.replace('__', '.')}": value for key, value in settings.items()}
    return config.build(config.compose(name, None, settings)["method"], "method")


def features(x, labels=None):
    labels = np.zeros(len(x), int) if labels is None else labels
    x = np.asarray(x, np.float32)
    return Features.of(embedding=x, trunk=x, pixels=x, patches=x, label=labels)


def fitted(name, x, labels=None, backbone=PIXELS, steps=None, **settings):
    training = Training(TrainerSettings(max_steps=steps, accelerator="cpu"), backbone, seed=0)
    return method(name, **settings).fitted(features(x, labels), training)


def scored(model, x):
    return model(torch.as_tensor(x, dtype=torch.float32)).numpy()


def assert_close(ours, theirs, share=1e-3):
    """Within a share of the reference's own size."""
    ours, theirs = (torch.as_tensor(value).detach().double() for value in (ours, theirs))
    assert ours.shape == theirs.shape
    assert (ours - theirs).norm() <= share * theirs.norm()


@pytest.fixture(scope="module")
def normal(digits):
    return digits[3][:60].reshape(60, -1) / 255


@pytest.fixture(scope="module")
def probes(digits):
    return np.concatenate([digits[3][60:70], digits[8][:10]]).reshape(20, -1) / 255


@given(
    st.sampled_from([(4, 3, 1), (6, 9, 2), (4, 9, 2), (1, 9, 2), (5, 9, 2)]),
    st.integers(9, 30),
    st.integers(1, 3),
)
def test_winograd_is_a_convolution(shape, size, batch):
    tile, kernel, stride = shape
    torch.manual_seed(size)
    x, weight = torch.randn(batch, 5, size, size), torch.randn(4, 5, kernel, kernel)
    weights = kernels.winograd_weights(weight.permute(2, 3, 1, 0), tile, stride)
    ours = kernels.winograd_conv(x.permute(2, 3, 0, 1), weights, tile, kernel, stride)
    assert_close(ours.permute(2, 3, 0, 1), F.conv2d(x, weight, stride=stride), 2e-4)


@pytest.mark.parametrize("shape", [(7, 20), (3, 5, 20), (300, 20)])
def test_linear_has_the_stock_values_and_gradients(shape):
    inputs = [torch.randn(size, requires_grad=True) for size in (shape, (9, 20), (9,))]
    results = []
    for function in (kernels.linear, F.linear):
        y = function(*inputs)
        results.append([y, *torch.autograd.grad(y.sin().sum(), inputs)])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 1e-4)


def test_a_frozen_layer_follows_the_precision_of_each_call():
    torch.manual_seed(0)
    layer, x = kernels.FrozenLinear(20, 9).requires_grad_(False), torch.randn(3, 5, 20)
    for low, dtype, share in [(True, torch.bfloat16, 1e-2), (False, torch.float32, 1e-5)] * 2:
        with torch.autocast("cpu", enabled=low):
            y = layer(x)
        assert y.dtype == dtype
        assert_close(y, F.linear(x, layer.weight, layer.bias), share)


def test_attention_in_bfloat16_keeps_its_digits_when_the_logits_are_large():
    torch.manual_seed(0)
    qkv = torch.randn(3, 2, 6, 50, 64)
    qkv[1] += 20 * torch.randn(64)
    qkv = qkv.bfloat16()
    with torch.autocast("cpu"):
        ours = kernels.attention(qkv)
    assert_close(ours, F.scaled_dot_product_attention(*qkv.double()), 1e-2)


@pytest.mark.parametrize("variant", ["hybrid", "paper", "released"])
def test_occnn_has_the_papers_loss_and_gradients(variant):
    torch.manual_seed(0)
    network = torchvision.models.alexnet()
    plain = textbook.OCCNN(copy.deepcopy(network), variant)
    backbone = backbones.Backbone(backbones.Spec("alexnet", 224), network)
    images = torch.rand(3, 3, 224, 224)
    trunk = backbone(images, ["trunk"])["trunk"]
    ours = method("occnn", variant=variant)
    ours.model = ours.build(features(trunk), backbone)
    ours.model.classifier.load_state_dict(plain.classifier.state_dict())
    losses = []
    for step in (lambda: ours.training_step({"trunk": trunk}), lambda: plain.loss(images)):
        torch.manual_seed(1)
        losses.append(step())
        losses[-1].backward()
    assert_close(*losses)
    trained = [p for p in plain.parameters() if p.requires_grad]
    for our, their in zip(ours.parameters(), trained, strict=True):
        assert_close(our.grad, their.grad, 5e-3)
    assert all(p.grad is None for p in backbone.parameters())
    assert_close(ours.model.eval()(trunk), plain.eval()(images).diff()[:, 0])


@pytest.mark.parametrize(("size", "channels"), [(28, 1), (32, 3), (17, 1)])
def test_capsnet_has_the_textbook_outputs_and_gradients(size, channels, digits):
    torch.manual_seed(0)
    x = torch.from_numpy(np.stack([digits[d][0] for d in range(4)]) / 255).float()[:, None]
    x, labels = F.interpolate(x, size, mode="bilinear").repeat(1, channels, 1, 1), torch.arange(4)
    ours = method("capsnet", image_size=size, width=256, reconstruction_weight=0.0005)
    model = ours.model = ours.build(features(x, labels.numpy()), PIXELS)
    model.W.data *= 30  # long capsules, so that routing has something to do
    plain = textbook.CapsNet(4, channels, size).double()
    same = [
        (model.primary_weight, plain.primary.weight, (3, 2, 0, 1)),
        (model.W, plain.W, (3, 0, 1, 2)),
    ]
    same += [(model.primary_bias, plain.primary.bias, (0,))]
    for part in ("conv", "decoder"):
        pairs = zip(
            getattr(model, part).parameters(), getattr(plain, part).parameters(), strict=True
        )
        same += [(our, their, tuple(range(our.ndim))) for our, their in pairs]
    for our, their, order in same:
        their.data.copy_(our.permute(order))
    assert_close(model.capsules(x), plain(x.double()))
    losses = ours.training_step({"pixels": x, "label": labels}), plain.loss(x.double(), labels)
    assert_close(*losses)
    sum(losses).backward()
    assert len(same) == len(list(model.parameters()))
    for our, their, order in same:
        assert_close(our.grad.permute(order), their.grad, 2e-3)


def test_capsnet_raw_scores_are_the_slides_formulas(digits):
    x = F.interpolate(torch.from_numpy(digits[2][:4] / 255).float()[:, None], 20)
    settings = {"image_size": 20, "alpha": 0.3, "standardise": False}
    model = fitted("capsnet", x, np.arange(4) % 2, steps=2, **settings)
    found = model.details(x)
    pp = model.capsules(x).norm(dim=2).amax(1)
    re = -(x - found["reconstruction"]).square().sum((1, 2, 3)) / x.flatten(1).norm(dim=1)
    assert_close(found["score"], 0.7 - (0.3 * re + 0.7 * pp))


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_linear_ocsvm_is_scikit_learns_at_any_scale(normal, probes, scale):
    theirs = OneClassSVM(kernel="linear", nu=0.5, tol=1e-8).fit(normal).decision_function(probes)
    ours = scored(fitted("ocsvm", scale * normal, kernel="linear"), scale * probes)
    assert_close(-ours / scale**2 * 0.5 * len(normal), theirs)


def test_ocsvm_on_pixels_is_scikit_learns_rbf(normal, probes):
    svm = OneClassSVM(gamma=4 / normal.var(0).sum(), nu=0.5, tol=1e-8).fit(normal)
    ours = scored(fitted("ocsvm", normal), probes)
    assert_close(svm.offset_ * (np.exp(-ours) - 1), svm.decision_function(probes))


def test_bsvm_is_scikit_learns(normal, probes):
    torch.manual_seed(0)
    noise = 0.01 * torch.randn(normal.shape, dtype=torch.float64).numpy()
    svm = SVC(kernel="linear", C=0.5, tol=1e-8).fit(np.r_[noise, normal], np.repeat([0, 1], 60))
    assert_close(-scored(fitted("bsvm", normal), probes), svm.decision_function(probes), 5e-3)


def test_svdd_solves_its_primal_problem(normal):
    x = normal[:25, 18:24] * np.linspace(1, 3, 25)[:, None]  # unequal norms, where OC-SVM differs
    count, dim = x.shape
    solution = minimize(
        lambda v: v[dim] + 2 / count * v[dim + 1 :].sum(),
        np.r_[x.mean(0), 10, np.ones(count)],
        bounds=[(None, None)] * dim + [(0, None)] * (count + 1),
        constraints={
            "type": "ineq",
            "fun": lambda v: v[dim] + v[dim + 1 :] - ((x - v[:dim]) ** 2).sum(1),
        },
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    model = fitted("svdd", x)
    assert_close(model.centre, solution.x[:dim])
    assert_close(model.squared_radius, solution.x[dim], 5e-3)


def test_mpm_solves_its_cone_program(normal, probes):
    axes = PCA(5).fit(normal).components_
    m, S, kappa = axes @ normal.mean(0), np.cov(axes @ normal.T), np.sqrt(0.2 / 0.8)
    solution = minimize(
        lambda a: a @ S @ a,
        m / (m @ m),
        constraints={"type": "ineq", "fun": lambda a: a @ m - 1 - kappa * np.sqrt(a @ S @ a)},
        method="SLSQP",
        options={"ftol": 1e-14},
    )
    ours = scored(fitted("mpm", normal, components=5, alpha=0.2, ridge=0), probes)
    assert_close(ours, 1 - probes @ axes.T @ solution.x)


@pytest.mark.parametrize("activation", ["linear", "sigmoid", "relu"])
def test_ocnn_has_the_loss_and_gradients_worked_out_by_hand(normal, activation):
    ours = method(f"ocnn_{activation}")
    ours.model = ours.build(features(normal), PIXELS)
    loss = ours.training_step({"embedding": torch.from_numpy(normal).float()})
    loss.backward()
    V, w = ours.model.V.weight.detach().numpy(), ours.model.w.weight.detach().numpy()[0]
    z = normal @ V.T
    s = 1 / (1 + np.exp(-z))
    g, slope = {"linear": (z, 1 + 0 * z), "sigmoid": (s, s * (1 - s)), "relu": (z.clip(0), z > 0)}[
        activation
    ]
    y = g @ w
    r = np.quantile(y, 0.04)
    pull = (y < r) / (0.04 * len(y))
    assert_close(loss, (w @ w + (V**2).sum()) / 2 + pull @ (r - y) - r)
    assert_close(ours.model.w.weight.grad[0], w - pull @ g)
    assert_close(ours.model.V.weight.grad, V - (pull[:, None] * slope * w).T @ normal)


def test_ocsvm_plus_reads_the_trained_and_normalised_features(normal, probes):
    backbone = backbones.pixels(8, 1)
    backbone.tail = Tail([64, 32, 32])
    model = fitted("ocsvm_plus", normal, backbone=backbone, steps=20, embedding__lr=0.01)
    tail = model.embedding.tail
    assert not torch.allclose(tail.layers[0].weight, backbone.tail.layers[0].weight, atol=1e-3)

    def embed(x):
        return F.instance_norm(tail(torch.from_numpy(x).float())[:, None])[:, 0].numpy()

    theirs = (
        OneClassSVM(kernel="linear", tol=1e-8).fit(embed(normal)).decision_function(embed(probes))
    )
    assert_close(-scored(model, probes) * 0.5 * len(normal), theirs, 5e-3)


def test_knn_is_scikit_learns(normal, probes):
    distances, _ = (
        NearestNeighbors(n_neighbors=2).fit(normalize(normal)).kneighbors(normalize(probes))
    )
    assert_close(scored(fitted("knn", normal), probes), distances.mean(1))


@pytest.mark.parametrize("count", [20, 150])
def test_mahalanobis_fits_one_gaussian_per_class(digits, probes, count):
    classes = [normalize(digits[d][:count].reshape(count, -1).astype(float)) for d in (3, 4)]
    ridge = np.mean([np.trace(np.cov(x.T)) for x in classes]) / 64
    distances = []
    for x in classes:
        gaussian = EmpiricalCovariance().fit(x)
        gaussian.precision_ = np.linalg.inv(np.cov(x.T) + ridge * np.eye(64))
        distances.append(gaussian.mahalanobis(normalize(probes)) ** 0.5)
    model = fitted("mahalanobis", np.concatenate(classes), np.repeat([0, 1], count))
    assert_close(scored(model, probes), np.min(distances, axis=0))


def test_the_covariance_is_summed_over_batches(digits):
    x = np.concatenate(digits).reshape(-1, 64).astype(np.float32)  # more than one batch
    _, variances, _ = principal_axes(Features.of(embedding=x), unit_length=False)
    assert_close(variances[:40], PCA(40, svd_solver="full").fit(x).explained_variance_)


def test_patch_knn_is_a_nearest_neighbour_search_in_a_bounded_bank():
    grids = F.normalize(torch.randn(40, 8, 8, 6, generator=torch.Generator().manual_seed(0)), dim=3)
    train, test = grids[:36], grids[36:]
    assert len(fitted("patch_knn", train, bank_size=100).bank) == 100
    search = NearestNeighbors(n_neighbors=1, metric="cosine").fit(train.reshape(-1, 6))
    distances = search.kneighbors(test.reshape(-1, 6))[0].reshape(4, 64)
    found = fitted("patch_knn", train, worst_share=0.05).details(test)
    assert_close(found["heatmap"].flatten(1), distances)
    assert_close(found["score"], np.sort(distances)[:, -4:].mean(1))


def test_the_patch_bank_is_one_step_of_k_means():
    grids = F.normalize(torch.randn(30, 8, 8, 6, generator=torch.Generator().manual_seed(0)), dim=3)
    sample = fitted("patch_knn", grids, sample_size=1500, bank_size=1500).bank.numpy()
    means = KMeans(40, init=sample[:40], n_init=1, max_iter=1).fit(sample).cluster_centers_
    bank = fitted("patch_knn", grids, sample_size=1500, bank_size=40).bank
    assert_close(bank, means / np.linalg.norm(means, axis=1, keepdims=True))


@pytest.mark.parametrize("name", SHALLOW)
@pytest.mark.parametrize("trouble", ["few", "duplicates", "constant columns", "one point", "zeros"])
def test_awkward_features_give_finite_and_sensible_scores(name, trouble, digits):
    x, others = (digits[d].reshape(-1, 64) / 255 for d in (0, 1))
    train = {
        "few": x[:6],
        "duplicates": np.repeat(x[:8], 5, axis=0),
        "constant columns": np.c_[x[:30, :56], np.full((30, 8), 0.1)],
        "one point": np.repeat(x[:1], 10, axis=0),
        "zeros": np.zeros((10, 64)),
    }[trouble]
    model = fitted(name, train, steps=60, **({"kernel": "linear"} if name == "ocsvm" else {}))
    own, foreign = scored(model, x[50:80]), scored(model, others[:30])
    assert np.isfinite([own, foreign]).all()
    if trouble != "zeros":
        assert np.median(foreign) > np.median(own)


def test_a_kernel_svm_refuses_too_many_images_unless_it_may_subsample():
    with pytest.raises(OneClassError, match=r"dataset\.max_train"):
        method("vae_ocsvm").check_size(54_000)
    method("vae_ocsvm", scorer__subsample=10_000).check_size(54_000)


@pytest.fixture(scope="module")
def images(digits):
    return torch.from_numpy(digits[3][:60] / 255).float()[:, None]


def test_vae_loss_is_the_negative_elbo(images):
    ours = method("beta_vae", image_size=8)
    ours.model = ours.build(features(images), PIXELS)
    torch.manual_seed(0)
    loss = ours.training_step({"pixels": images})
    mean, log_variance = ours.model.posterior(images)
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    torch.manual_seed(0)
    rebuilt = ours.model.decoder(posterior.rsample()).sigmoid()
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
    assert_close(
        loss, (F.binary_cross_entropy(rebuilt, images, reduction="sum") + 4 * divergence.sum()) / 60
    )


def test_rbm_is_scikit_learns_and_its_gradient_is_cd1(images):
    ours = method("dbn", image_size=8, hidden=[12])
    ours.model, ours.total_steps = ours.build(features(images), PIXELS), 1
    rbm, v = ours.model.stack[0], images.flatten(1)
    for parameter in rbm.parameters():
        nn.init.normal_(parameter, std=0.3)
    theirs = BernoulliRBM(12)
    theirs.components_, theirs.intercept_visible_, theirs.intercept_hidden_ = (
        p.detach().numpy() for p in rbm.parameters()
    )
    assert_close(rbm.up(v), theirs.transform(v.numpy()))
    assert_close(rbm.free_energy(v), theirs._free_energy(v.numpy()))
    torch.manual_seed(0)
    ours.training_step({"pixels": images}).backward()
    torch.manual_seed(0)
    dream = rbm.down((torch.rand(60, 12) < rbm.up(v)).float())
    assert_close(-rbm.weight.grad, (rbm.up(v).T @ v - rbm.up(dream).T @ dream) / 60)


def test_deep_svdd_keeps_its_guards_against_collapse(images):
    model = fitted("deep_svdd", images, steps=20, image_size=8, objective="soft_boundary")
    assert not [name for name, _ in model.named_parameters() if "bias" in name]
    assert model.centre.abs().min() >= 0.1
    assert (model(images) > 0).float().mean() == pytest.approx(0.1, abs=0.02)  # ν lie outside


def test_deep_svdd_collapse_is_an_error(images):
    with pytest.raises(OneClassError, match="collapsed"):
        fitted("deep_svdd", images[:1].repeat(10, 1, 1, 1), steps=6, image_size=8)


def test_anogan_matches_a_search_for_one_image(images):
    model = fitted("anogan", images, steps=30, image_size=8, search_steps=6, starts=5)
    x, gan = images[3:4], model.gan
    z = (
        min(model.starts[:, None], key=lambda z: (gan.draw(z) - x).abs().sum())
        .clone()
        .requires_grad_()
    )

    def loss():
        hidden = gan.discriminator.hidden
        return (
            0.9 * (x - gan.draw(z)).abs().sum()
            + 0.1 * (hidden(x) - hidden(gan.draw(z))).abs().sum()
        )

    optimizer = torch.optim.Adam([z], model.lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=6)
    for _ in range(6):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()
    assert_close(model(images[:5])[3], loss())


def test_adgan_matches_a_search_with_a_real_copy_of_the_generator(images):
    model = fitted("adgan", images, steps=30, image_size=8, starts=2, generator_lr=1e-3)
    before, errors = copy.deepcopy(model.state_dict()), []
    for start in model.starts:
        generator, z = (
            copy.deepcopy(model.gan.generator).requires_grad_(),
            start[None].clone().requires_grad_(),
        )
        groups = [{"params": [z], "lr": 0.25}, {"params": generator.parameters(), "lr": 1e-3}]
        optimizer = torch.optim.Adam(groups, betas=(0.5, 0.999))
        for _ in range(6):
            optimizer.zero_grad()
            error = (generator(z).sigmoid() - images[3]).square().sum()
            error.backward()
            optimizer.step()
        errors.append(error.item())
    assert_close(model(images[:5])[3], np.mean(errors))
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_new_points_land_where_open_tsne_puts_them(digits):
    from openTSNE import TSNE

    known, new = (
        np.concatenate([d[part] for d in digits[:5]]).reshape(-1, 64) / 255
        for part in (np.s_[:80], np.s_[80:90])
    )
    embedding = TSNE(neighbors="exact", negative_gradient_method="bh", random_state=0).fit(known)
    theirs = np.array(embedding.transform(new))
    points = torch.from_numpy(np.array(embedding))  # after `transform`, which re-centres them
    fixed = tsne_map.FixedMap(torch.from_numpy(known), points, k=5)
    ours = fixed.place(torch.from_numpy(new)).numpy()
    assert np.median(np.linalg.norm(ours - theirs, axis=1)) < 0.02 * points.std()
    isolation = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(theirs)[0].mean(1)
    assert spearmanr(fixed(torch.from_numpy(new)), isolation).statistic > 0.7
