"""k-reciprocal re-ranking as the paper states it, with sets and N×N arrays."""

import numpy as np


def people(seed, identities=20, images=6, features=16, spread=0.8):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.arange(identities).repeat(images))
    centres = rng.normal(size=(identities, features))
    return (centres[ids] + spread * rng.normal(size=(len(ids), features))).astype('f4'), ids


def slow_distances(points, k1=20, k2=6, plain_weight=0.3, distance='cosine'):
    """The re-ranked and the Jaccard distance of every pair."""
    points = np.array(points, float)
    if distance == 'cosine':
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    plain = ((points[:, None] - points) ** 2).sum(-1)
    plain /= plain.max(1, keepdims=True)
    order = np.argsort(plain, axis=1, kind='stable').tolist()

    def mutual(i, k):
        return {j for j in order[i][: k + 1] if i in order[j][: k + 1]}

    weights = np.zeros_like(plain)
    for i in range(len(points)):
        members = mutual(i, k1)
        for j in mutual(i, k1):
            close = mutual(j, round(k1 / 2))
            if len(close & mutual(i, k1)) > 2 / 3 * len(close):
                members |= close
        weights[i, list(members)] = np.exp(-plain[i, list(members)])
    weights /= weights.sum(1, keepdims=True)
    weights = np.array([weights[row[:k2]].mean(0) for row in order])
    jaccard = np.array(
        [1 - np.minimum(row, weights).sum(1) / np.maximum(row, weights).sum(1) for row in weights]
    )
    return (1 - plain_weight) * jaccard + plain_weight * plain, jaccard
