"""Find the products in a folder: kinds of image with a clear gap between them."""

import numpy as np
import torch
from torch import Tensor

from oneclass.features import Features
from oneclass.models.products import Products
from oneclass.models.shallow import squared_distances

FEWEST = 5  # different images of a product
SAME_KIND = 0.5  # the least cosine between the embeddings of two parts of one product
_GAP = 2.5  # between products, in distances between neighbours of one
_LONELY = 2.5  # from its fourth neighbour, in that one's distances from its own
_MOST_CLUSTERED, _EXAMPLES = 1000, 64


def find(train: Features) -> np.ndarray:
    """Number each image's product. Classes of enough images are apart even without a gap."""
    labels, groups = train["label"].numpy(), train["group"].numpy()
    first = np.unique(groups, return_index=True)[1]
    large = np.bincount(labels[first], minlength=labels.max() + 1) >= FEWEST
    product, count = np.full(len(train), -1), 0
    if not large.any():
        labels, large = np.zeros_like(labels), np.ones(1, bool)
    for label in np.flatnonzero(large):
        rows = first[labels[first] == label]
        rows = rows[:: -(-len(rows) // _MOST_CLUSTERED)]
        product[rows] = count + _split_at_gaps(train.subset(rows)["embedding"])
        count = product.max() + 1
    if count == 1:
        return np.zeros(len(train), int)
    rest, router = np.flatnonzero(product < 0), examples_of(train, product)
    for start in range(0, len(rest), 1024):
        rows = rest[start : start + 1024]
        product[rows] = router(train.subset(rows)["embedding"]).argmax(1).numpy()
    return product


def examples_of(train: Features, product: np.ndarray) -> Products:
    """Make the model that tells these products apart. -1 is of none."""
    members = [np.flatnonzero(product == index) for index in range(product.max() + 1)]
    count = min(max(map(len, members)), _EXAMPLES) if len(members) > 1 else 1
    even = (rows[np.linspace(0, len(rows) - 1, count).round().astype(int)] for rows in members)
    return Products(torch.stack([train.subset(rows)["embedding"] for rows in even]))


def _split_at_gaps(embeddings: Tensor) -> np.ndarray:
    """Take out the most isolated cluster, again and again, while that leaves enough images."""
    distances = squared_distances(embeddings, embeddings).sqrt().double().numpy()
    product, unsplit = np.zeros(len(embeddings), int), [np.arange(len(embeddings))]
    while unsplit:
        rows = unsplit.pop()
        if (inside := _most_isolated(distances[np.ix_(rows, rows)])) is not None:
            product[rows[inside]] = product.max() + 1
            unsplit += [rows[inside], np.delete(rows, inside)]
    return product


def _most_isolated(distances: np.ndarray) -> list[int] | None:
    from scipy.cluster.hierarchy import linkage

    if (count := len(distances)) < 2 * FEWEST:
        return None
    spacing = np.partition(distances, 2, axis=1)[:, 2]  # to the second neighbour
    clusters, best, widest = [[row] for row in range(count)], None, _GAP
    for *pair, gap, _ in linkage(distances[np.triu_indices(count, 1)], "single"):
        sides = [clusters[int(side)] for side in pair]
        for side in sides:
            enough = FEWEST <= len(side) <= count - FEWEST
            if enough and (ratio := gap / (np.median(spacing[side]) + 1e-9)) > widest:
                best, widest = side, ratio
        clusters.append(sides[0] + sides[1])
    return best


def too_rare(train: Features) -> np.ndarray:
    """Mark the images that are far from all but three others at most, beside the nearest product.

    So few are no basis for a scale. Held out one by one, they would vouch for each other.
    """
    _, first, group = np.unique(train["group"].numpy(), return_index=True, return_inverse=True)
    if len(first) < 2 * FEWEST:
        return np.zeros(len(train), bool)
    first_few = train.subset(first)
    points = first_few.subset(slice(None, None, -(-len(first) // 5000)))["embedding"]

    def last_neighbour(embeddings: Tensor) -> tuple[Tensor, Tensor]:
        squared, index = squared_distances(embeddings, points).topk(FEWEST, largest=False)
        return squared[:, -1].sqrt(), index[:, -1]

    reach = torch.cat([last_neighbour(part)[0] for part in points.split(1024)])
    reach = reach.maximum(reach.median())  # beside a tight product, a varied one is no stray
    found = (last_neighbour(part["embedding"]) for part in first_few.batches(1024))
    return torch.cat([far > _LONELY * reach[index] for far, index in found]).numpy()[group]
