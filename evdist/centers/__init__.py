"""The package's one k-means: distances, nearest centres, seeding, Lloyd's iteration and merging."""

from evdist.centers.coded import CodedSearch
from evdist.centers.distances import (
    Scaling,
    expansion_serves,
    scaling_of,
    squared_distances,
    squared_gaps,
)
from evdist.centers.gaps import Gaps, gaps_of
from evdist.centers.iteration import gain, lloyd, moved, rounded, share_of
from evdist.centers.kmeans import (
    balanced_centers,
    kmeans_cells,
    nearest_centers,
    refined,
    sample_kmeans,
    seeded_kmeans,
)
from evdist.centers.local import LocalKMeans
from evdist.centers.merging import merge_greedily, merged_by_ward
from evdist.centers.points import FEW_CENTERS, Points, search_for
from evdist.centers.search import Nearest, Search, Sums
from evdist.centers.seeding import greedy_seeds, random_seeds
from evdist.centers.swaps import seeded, swapped
