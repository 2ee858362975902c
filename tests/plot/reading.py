"""Read a plot back, as its reader would."""

import numpy as np

from evdist.plot.style import PALETTE


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def pixel_at(ax, x, y):
    [image] = ax.images
    values, (left, right, bottom, top) = image.get_array(), image.get_extent()
    row = (np.asarray(y) - bottom) / (top - bottom) * values.shape[0]
    column = (np.asarray(x) - left) / (right - left) * values.shape[1]
    return np.asarray(values)[row.astype(int), column.astype(int)]


def cluster_of(colors):
    """The position in the palette, or −1."""
    same = np.isclose(np.asarray(colors)[..., None, :3], PALETTE[:, :3]).all(axis=-1)
    return np.where(same.any(axis=-1), same.argmax(axis=-1), -1)
