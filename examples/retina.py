"""Segment a photograph of a retina on a local Dask cluster, and draw what is sure and what not.

Run it as ``python examples/retina.py [PICTURE]``.
"""

import sys
import time

import dask.array as da
import numpy as np
import skimage.data
from dask.distributed import Client
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from evdist import ECM

STATUS_COLORS = {"sure": "#e8e8e8", "ambiguous": "#0072b2", "outlier": "#d55e00"}


def draw(photo: np.ndarray, colors: np.ndarray, verdicts, path: str) -> None:
    status = verdicts["status"].cat.reorder_categories(list(STATUS_COLORS))
    palette = np.array([to_rgb(color) for color in STATUS_COLORS.values()])
    panels = {
        "Photograph": photo,
        "Most plausible cluster": np.clip(colors / 255, 0, 1)[verdicts["label"]],
        "How sure": palette[status.cat.codes],
    }
    figure = Figure(figsize=(15, 5.7), layout="constrained")
    for axes, (title, pixels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(pixels.reshape(photo.shape))
        axes.set_title(title, fontsize=15)
        axes.set_axis_off()
    shares = status.value_counts(normalize=True)
    keys = [Patch(color=c, label=f"{name} {shares[name]:.1%}") for name, c in STATUS_COLORS.items()]
    figure.legend(handles=keys, loc="outside lower right", ncols=3, fontsize=13, frameon=False)
    figure.savefig(path, dpi=100)


def main(path: str = "retina.png") -> None:
    photo = skimage.data.retina()
    with Client(dashboard_address=None) as client:
        pixels = da.from_array(photo.reshape(-1, 3), chunks=(250_000, 3)).persist()
        start = time.perf_counter()
        model = ECM(n_clusters=6, random_state=0).fit(pixels)
        print(
            f"{len(pixels):,} pixels on {len(client.nthreads())} workers: fitted "
            f"in {time.perf_counter() - start:.1f} s (the first run also compiles the kernels)\n"
        )
        print(model.partition_.summary())
        verdicts = model.partition_.to_frame().compute()
    draw(photo, model.cluster_centers_, verdicts, path)
    print(f"\nWrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
