"""Values so far from the rest of their column that they would decide its scale."""

import numpy as np

from dqn_cli.core.experience import Array

# In typical distances from the median. For a normal distribution this is 20 standard deviations.
FAR = 30
# Far values that are more varied and more common than this are what a sparse feature has to tell.
MAX_DISTINCT, MAX_SHARE = 3, 0.005
MIN_FLATTENING = 3


def is_far(values: Array, column: Array) -> Array:
    """Whether each of these is far from most of the column. Nothing is far from a column that has one value."""
    center = np.median(column)
    distances = np.abs(column - center)
    typical = np.median(distances[distances > 0]) if distances.any() else np.inf
    return np.asarray(np.abs(values - center) > FAR * typical)


def without_outliers(rows: Array) -> Array:
    """For a mean and a variance: a column's median replaces the few values that would flatten the others."""
    columns = rows.reshape(len(rows), -1).copy()
    for column in columns.T:
        values = column.astype(np.float64)
        far = is_far(values, values)
        are_few = far.mean() <= MAX_SHARE or len(np.unique(values[far])) <= MAX_DISTINCT
        if far.any() and are_few and values.std() > MIN_FLATTENING * values[~far].std():
            column[far] = np.median(values[~far])
    return columns.reshape(rows.shape)
