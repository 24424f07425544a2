"""Several metrics, targets as rows, and the mark on the best."""

import json
import re
import shutil

import pytest
from conftest import metrics_in, run, with_defaults

from oneclass import OneClassError
from oneclass.reporting import compare


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """One job for each of two methods, two targets and two seeds."""
    folder = tmp_path_factory.mktemp("sweep")
    overrides = "method=knn,svdd", "targets=1,8", "seed=0,1", "dataset.max_train=30"
    run("train", "-m", *with_defaults(overrides), f"hydra.sweep.dir={folder}")
    return folder


def jobs(sweep, method, target):
    found = sorted(sweep.glob(f"{method}-*"))
    return [job for job in found if target in metrics_in(job)["targets"]]


def mean(sweep, method, targets, metric):
    values = [metrics_in(job)[metric] for t in targets for job in jobs(sweep, method, t)]
    return sum(values) / len(values)


def test_targets_of_separate_jobs_become_rows_with_the_best_of_each_metric_marked(sweep):
    table = compare.table([sweep], "auroc,eer", per_target=True)
    columns = [(method, metric) for metric in ("auroc", "eer") for method in ("knn", "svdd")]
    assert table.header[2:] == [f"{name} (pixels) {metric.upper()}" for name, metric in columns]
    assert [row[1] for row in table.rows] == ["1", "8", "mean"]
    for number, targets in enumerate(("1", "8", "18")):
        values = [mean(sweep, method, targets, metric) for method, metric in columns]
        assert [cell[:5] for cell in table.rows[number][2:]] == [f"{v:.3f}" for v in values]
        best = {2 + values.index(max(values[:2])), 2 + values.index(min(values[2:]))}
        assert {column for row, column in table.best if row == number} == best


def test_a_targets_interval_is_that_of_its_own_runs(sweep):
    (alone,) = compare.table(jobs(sweep, "knn", "8")).records
    row = compare.table([sweep], per_target=True).records[1]
    assert (row["target"], row["low"], row["high"]) == ("8", alone["low"], alone["high"])
    assert not alone["best"]  # it has no rival


def test_a_mean_over_fewer_targets_is_not_shown(sweep):
    folders = [*sweep.glob("knn-*"), *jobs(sweep, "svdd", "1")]
    *_, last = compare.table(folders, per_target=True).rows
    assert (last[1], bool(last[2]), last[3]) == ("mean", True, "")


@pytest.mark.parametrize("change", [{"1": 5}, {"new": 5}])
def test_runs_on_a_changed_dataset_are_not_pooled(sweep, tmp_path, change):
    first, second = jobs(sweep, "knn", "1")
    summary = metrics_in(shutil.copytree(second, tmp_path / "changed"))
    summary["run"]["classes"] |= change
    (tmp_path / "changed/metrics.json").write_text(json.dumps(summary))
    records = compare.table([first, tmp_path], per_target=True).records
    assert {record["seeds"] for record in records} == {1}


@pytest.mark.parametrize(
    ("form", "mark"),
    [
        ("text", r"(0\.\d+)\*"),
        ("markdown", r"\*\*(0\.\d+)\*\*"),
        ("latex", r"\\textbf{(0\.\d+)} \$\\pm\$"),
        ("html", r"<b>(0\.\d+)"),
    ],
)
def test_each_format_marks_the_best(sweep, form, mark):
    best = [max(mean(sweep, m, target, "auroc") for m in ("knn", "svdd")) for target in "18"]
    marked = re.findall(mark, compare.table([sweep]).render(form))
    assert sorted(marked) == sorted(f"{value:.3f}" for value in best)


def test_an_unknown_metric_among_others_is_named(sweep):
    with pytest.raises(OneClassError, match="Unknown metric 'aupro'"):
        compare.table([sweep], "auroc,aupro")
