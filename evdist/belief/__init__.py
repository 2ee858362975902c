"""Mass functions: their focal sets, algebra, decisions and summaries."""

from evdist.belief.focal_sets import FocalSets, fitted_sets
from evdist.belief.masses import Masses, rows_of, wrapped
from evdist.belief.measures import BestElement
from evdist.belief.partition import CredalPartition
from evdist.belief.rows import SLICE_VALUES, MassBlock, MassRows
