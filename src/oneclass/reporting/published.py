"""Tables I and II of Oza and Patel, "One-Class Convolutional Neural Network" (2019)."""

from typing import Any

_METHODS = (
    *("ocsvm", "bsvm", "mpm", "svdd"),
    *("ocnn_linear", "ocnn_sigmoid", "ocnn_relu", "occnn", "ocsvm_plus"),
)
_PROTOCOLS = {"abnormality1001": "paired", "umdaa02": "one_vs_rest", "foundertype200": "novel_set"}
_AUROC = {
    "alexnet": {
        "abnormality1001": (0.6057, 0.6126, 0.5806, 0.7873, 0.8090, 0.6391, 0.7372, 0.8264, 0.8334),
        "umdaa02": (0.5746, 0.5660, 0.5418, 0.6448, 0.6173, 0.6452, 0.5943, 0.7017, 0.6736),
        "foundertype200": (0.7124, 0.7067, 0.7085, 0.8998, 0.8884, 0.8696, 0.8505, 0.9303, 0.9350),
    },
    "vgg16": {
        "abnormality1001": (0.6475, 0.6418, 0.5909, 0.8031, 0.7740, 0.8373, 0.5821, 0.8424, 0.8460),
        "umdaa02": (0.5829, 0.5751, 0.5473, 0.6424, 0.6193, 0.6200, 0.5788, 0.7350, 0.7230),
        "foundertype200": (0.7490, 0.7067, 0.7444, 0.8885, 0.8986, 0.8677, 0.8506, 0.9290, 0.9419),
    },
}


def auroc(run: dict[str, Any]) -> float | None:
    """Look up the paper's figure, for a run on its backbone, its whole dataset and its protocol."""
    settings, method = run["settings"], run["method"]
    if method.startswith("ocnn"):
        method = f"ocnn_{settings['method'].get('activation')}"
    subset = settings["targets"], *map(settings["dataset"].get, ("max_train", "max_test"))
    if any(limit is not None for limit in subset) or method not in _METHODS:
        return None
    if run["backbone"] not in _AUROC or _PROTOCOLS.get(run["dataset"]) != run["protocol"]:
        return None
    return _AUROC[run["backbone"]][run["dataset"]][_METHODS.index(method)]
