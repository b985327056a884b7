"""The budget's split, and every tuned constant of the search. None of them bears on privacy.

A *share* is a part of mu squared. A cell's *strength* is its row count times mu, over the square root of the column
count: at a share of 1, its centre's error is about its radius over its strength.
"""

# The budget's split. The growth gets what the other stages leave.

COUNT_SHARE = 0.005
"""For each count that plans the search."""
ROOT_SHARE = 0.3
"""The maximum for the first root. With many rows it takes about a tenth of this."""
REMOTE_ROOT_SHARE = 0.07
"""The maximum for each further root."""
REFINEMENT_PART = 0.32
"""Of what the roots leave: for the steps on the final k clusters."""
SIZE_SHARE = 0.02
"""For the sizes that the result shows."""
COUNT_PART = 0.6
"""Over the square root of the column count: the part of a step's share that counts each cell's rows."""
COUNT_PARTS = 0.08, 0.3
"""The limits of that part."""

# Roots

MAX_ROOTS = 4
ROOT_DISCOUNT = 0.25
"""On the minimum shares of the median's stages, which are chosen for speed."""
ROOT_STRENGTH = 400.0
"""Of the sample on which the first root is fitted."""
COUNT_DEVIATIONS = 3.0
"""The evidence that a cell has rows."""

# Steps

MIN_SOFTNESS, MAX_SOFTNESS = 0.08, 0.35
"""The smoothing, in radii. More measures the radius better, and moves the centre from the median toward the mean."""
SOFTNESS_DEVIATIONS = 12.0
"""Between those limits, a refining step's softness is this times the last step's noise."""
CLOSENESS_DEVIATION = 0.36
"""The prior's relative deviation for the mean of smoothing / distance."""
SMOOTHING_BIAS = 0.5
"""How far smoothing shifts a skewed cell's centre in one column, in radii times the softness squared."""
MIN_CLOSENESS_DEVIATIONS = 1.5
"""A step divides by that mean, so it is taken to be above its noise."""
MIN_RADIUS_SPACINGS = 32
"""The least radius, in the spacing of floats at the centre."""
OVERRELAXATION = 0.8
"""How much of the way a step goes from Weiszfeld's length to Newton's, for a round cell."""

# Growth

CELLS_PER_CLUSTER = 3
MIN_ROUNDS, MAX_ROUNDS = 4, 16
ROUNDS_PER_STRENGTH = 0.3
"""Rounds beyond those that doubling requires, for each unit of an average cluster's strength."""
SAMPLE_STRENGTH = 40.0
"""Of an average cluster in the sample on which the cells grow."""
MAX_SAMPLE_RATE = 0.5
MIN_SAMPLE_ROWS = 50_000
"""Fewer rows would save little time."""
SPLIT_STRENGTH, MIN_SPLIT_DEVIATIONS = 2.0, 7.0
"""What a cell needs in one round to be split: a strength, and a row count in deviations of its noise."""
SPLIT_FACTORS = 0.6, 1.5
"""On that minimum, with fewer than k cells and with more."""
SPLIT_FRACTION = 0.6
"""The most cells that one round splits, once there are the square root of k."""
SPLIT_OFFSET = 0.05
"""In radii. So small an offset cuts a cell in two, and hardly moves its borders."""
ISOTROPY = 0.3
"""The part of a split's direction that ignores the other centres."""
KEPT_DEVIATIONS = 0.7
"""The evidence that keeps a cell. Losing a cell that has rows costs more than keeping an empty one."""
OUTER_CUTOFF = 5.0
"""In radii. Rows beyond it don't move a centre, and start a cell of their own if they are enough."""

# Refinement

REFINEMENT_STRENGTHS = 6.0, 30.0
"""Each that an average cluster exceeds adds a step."""
REFINEMENT_GROWTH = 1.8
"""The ratio of each step's share to that of the one before."""
MAX_RELATIVE_ERROR = 0.5
"""In radii: the largest error of a reliable centre."""
RELIABLE_DEVIATIONS = 2.0
"""The evidence that a cluster has enough rows for that."""

# Remote rows

EXTENT_QUANTILE = 0.75
"""The extent is this quantile of the cells' distances from their median."""
REMOTE_EXTENTS = 20.0
"""Rows farther away than this are remote."""
MIN_REMOTE_FRACTION = 0.025
"""Of all rows. A smaller remote group gets no centre."""
REMOTE_COST = 7.0
"""A remote group gets a centre if that raises the other rows' loss by less than this times its fraction of the rows."""
LARGE_REMOTE_SIZE = 0.75
"""In average clusters. A larger remote group gets a centre at any cost."""
NOTED_FRACTION = 0.005
"""A larger fraction of omitted rows gets a note, if it shows above the noise."""

# Merging

MERGE_STEPS = 12
"""Of Lloyd's method on the cells, after they are linked."""
