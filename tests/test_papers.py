"""The recipes of OC-CNN and CapsNet, and their stored detectors."""

import math

import numpy as np
import pytest
import torch
import yaml
from conftest import metrics_in, run
from sklearn.linear_model import LinearRegression

from oneclass import config, models
from oneclass.features import Features
from oneclass.methods.context import TrainerSettings, Training
from oneclass.models.capsnet import CapsNet
from oneclass.models.occnn import OCCNN
from oneclass.models.tail import Tail


def capsnet(**settings):
    settings = {f"method.{key}": value for key, value in settings.items()}
    return config.build(config.compose("capsnet", None, settings)["method"], "method")


def flat_images(labels):
    """Each image is one grey level, which tells its class."""
    return {"pixels": labels.view(-1, 1, 1, 1).repeat(1, 1, 20, 20) / 4, "label": labels}


def test_the_demo_ends_above_095(tmp_path):
    run("train", "experiment=demo", "logger=none", f"output_dir={tmp_path}")
    assert metrics_in(tmp_path)["auroc"] > 0.96


def test_capsnet_learns_to_reject_the_digit_that_it_never_saw(train):
    small = "method.image_size=20", "trainer.max_steps=250"
    found = metrics_in(train("method=capsnet", "dataset=digits", "targets=[4]", *small))
    assert found["accuracy"] > 0.9
    assert found["auroc"] > 0.85


def test_an_outlier_has_a_good_part_of_its_own_image_and_of_another_class():
    labels = torch.arange(64) % 2
    batch = flat_images(labels)
    mixed = capsnet().augmented(batch, torch.Generator().manual_seed(0))
    assert mixed["label"].tolist() == [-1] * 16 + labels[16:].tolist()
    assert torch.equal(mixed["pixels"][16:], batch["pixels"][16:])
    shares = 4 * mixed["pixels"][:16].mean((1, 2, 3))
    assert ((shares > 0.3) & (shares < 0.7)).all()
    assert len(shares.unique()) == 16


@pytest.mark.parametrize(("classes", "share"), [(1, 0.25), (2, 0)])
def test_there_are_no_outliers_with_one_class_or_when_turned_off(classes, share):
    batch = flat_images(torch.arange(8) % classes)
    same = capsnet(outlier_share=share).augmented(batch, torch.Generator())
    assert all(torch.equal(same[name], batch[name]) for name in batch)


def test_an_outlier_shortens_every_capsule_and_teaches_the_decoder_nothing():
    torch.manual_seed(0)
    method, x = capsnet(), torch.rand(3, 1, 17, 17)
    model = method.model = CapsNet(1, 17, 2, 3, "pp", 0.5, width=16)
    model.W.data *= 300
    loss = method.training_step({"pixels": x, "label": torch.full((3,), -1)})
    excess = (model.capsules(x).norm(dim=2) - 0.1).relu()
    assert 0 < loss.item() == pytest.approx(0.5 * excess.square().sum().item() / 3)
    loss.backward()
    assert not any(p.grad.any() for p in model.decoder.parameters())


def test_capsnets_rates_rise_and_then_fall(monkeypatch):
    method, rates, step = capsnet(image_size=20, width=8, lr=1e-3), [], torch.optim.Adam.step

    def noting(optimizer, *arguments, **options):
        rates.append([group["lr"] for group in optimizer.param_groups])
        return step(optimizer, *arguments, **options)

    monkeypatch.setattr(torch.optim.Adam, "step", noting)
    train = Features.of(**{k: v.numpy() for k, v in flat_images(torch.arange(4) % 2).items()})
    method.fitted(train, Training(TrainerSettings(40, accelerator="cpu"), method.own_backbone(), 0))
    shares = np.array(rates)[[0, 1, 16, 28, 39]] / [1e-3, 3e-3]
    assert shares.T.tolist() == [pytest.approx([0.5, 1, 1, 0.5, 1 / 24])] * 2


def rebuilt_without(model, *arguments):
    """The model as a file gives it back that does not have these arguments."""
    description = models.describe(model)
    for name in arguments:
        del description["arguments"][name]
    return models.rebuild(description, model.state_dict())


def test_capsnet_joins_logarithms_unless_it_was_stored_without():
    model = CapsNet(1, 17, 2, 3, "pp_re", 0.5, logarithmic=True)
    stored = rebuilt_without(model, "logarithmic", "width")
    held_out = {"pp": torch.tensor([0.01, 0.1]), "re": torch.tensor([1.0, 2.0])}
    new = {"pp": torch.tensor([1.0, 0.0]), "re": torch.tensor([4.0, 0.0])}
    for joiner, expected in ((model, (3 + 3) / 2), (stored, (21 + 5) / 2)):
        joiner.standardise_on(held_out)
        odd, perfect = joiner.join(new)["score"].tolist()
        assert odd == pytest.approx(expected)
        assert math.isfinite(perfect)


def test_capsnet_judges_an_error_by_how_busy_the_image_is():
    generator = torch.Generator().manual_seed(0)
    traits, noise = torch.rand(2000, 2, generator=generator), torch.randn(2000, generator=generator)
    errors = traits @ torch.tensor([2.0, -1.0]) + 0.1 * noise
    model = CapsNet(1, 17, 2, 3, "pp_re", 1, logarithmic=True, width=8, relative=True)
    model.standardise_on({"pp": torch.ones(2000), "re": errors.exp(), "traits": traits})
    model = rebuilt_without(model)
    new = torch.tensor([[0.1, 0.5], [0.9, 0.5], [1, 0.5], [50, 0.5]])
    scores = model.join({"pp": torch.ones(4), "re": torch.ones(4).exp(), "traits": new})["score"]
    plain = LinearRegression().fit(traits, errors)
    expected = (1 - plain.predict(new[:3])) / np.std(errors.numpy() - plain.predict(traits))
    assert scores[:3].tolist() == pytest.approx(expected, abs=0.1)
    assert abs(scores[3] - scores[2]) < 0.05  # busier than any normal image


def test_an_occnn_stored_without_a_variant_is_the_hybrid():
    model, x = OCCNN(Tail([6, 5, 4]), 4, "hybrid").eval(), torch.randn(3, 6)
    assert torch.equal(rebuilt_without(model, "variant")(x), model(x))


def test_the_comparison_is_the_slides_recipe_with_each_methods_own_schedule(capsys):
    def composed(experiment):
        run("train", f"experiment={experiment}", "--cfg", "all")
        return yaml.safe_load(capsys.readouterr().out)

    full, own = composed("capsnet_slides"), composed("capsnet_comparison")
    assert own["trainer"] == full["trainer"] | {"max_epochs": None}
    for key in ("method", "dataset", "protocol", "svm_subsample"):
        assert own[key] == full[key]
    assert own["hydra"]["sweeper"] == full["hydra"]["sweeper"]


@pytest.mark.parametrize(("experiment", "width"), [("slides", 256), ("comparison", 32)])
def test_the_slides_recipe_has_sabours_network(experiment, width, capsys):
    run("train", f"experiment=capsnet_{experiment}", "--cfg", "job", "--resolve")
    assert yaml.safe_load(capsys.readouterr().out)["method"]["width"] == width
