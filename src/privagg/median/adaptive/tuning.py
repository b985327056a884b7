"""The budget's split, and every tuned constant of the search. None of them bears on privacy.

A *share* is a part of a key's mu squared. A *noise* is the standard deviation of each entry of a mean over the key's
rows, whose exact value has a norm of at most 1. Lengths in the descent are in *harmonic distances*: the harmonic mean
of the rows' distances from the point. The values were tuned together on real and synthetic tables.
"""

from typing import NamedTuple


class Range(NamedTuple):
    minimum: float
    maximum: float


# The budget's split. Each stage takes the precision that it needs within these limits, and the descent gets the rest.

COUNT_SHARE = 0.01
"""For the number of rows, which the result shows."""
USABLE_SHARES = Range(0.002, 0.05)
"""For each count of the usable rows."""
SCALE_SHARES = Range(0.001, 0.07)
"""For each step of the search for a scale."""
CAUCHY_SHARES = Range(0.005, 0.1)
"""For each step of the Cauchy fit. The minimum keeps the steps few where the budget is ample."""
CAUCHY_USUAL_SHARE = 0.018
"""A step takes more than this only to get below the coarsest noise."""
POOLED_DISCOUNT = 0.05
"""On the minimum shares when all keys are pooled, since the smallest key pays them too."""
RESERVED_AFTER_POOLING, RESERVED_AFTER_CAUCHY = 0.8, 0.3
"""What those fits must leave, however far they have come."""
EXPLORING_SHARES = Range(0.003, 0.035)
"""For each step of the first power iteration."""
SAMPLE_STEP_SHARES = Range(0.02, 0.05)
"""For each Newton step on the sample. A step that needs more reads all rows."""
NEWTON_SHARES = Range(0.03, 0.16)
"""For each Newton step but the last. Steps are averaged, so small ones waste only time."""
RESERVED_FOR_NARROW = 0.65
"""The descent pauses for the narrow columns before less than this is left."""
NARROW_STEP_SHARES = Range(0.006, 0.13)
"""For each step on the narrow columns. Where the first would cost more, they are left as they are."""
NARROW_SHARE, RESERVED_AFTER_NARROW = 0.27, 0.3
"""The maximum for all of those steps, and what they must leave."""
PILOT_SHARES = Range(1e-4, 0.01)
"""For the query that decides whether to take those steps."""
PIN_CHECK_SHARE = 0.03
"""For the probe that may free the narrow columns again."""
LAST_STEP_SHARE = 0.18
"""The minimum for the last Newton step, on which the error bar rests."""
CHECKS_PART = 0.15
"""Of what is left then: kept for wider checks of the error bar. The last step gets it if its own check succeeds."""
BOUND_SHARE = 0.01
"""For the count in the bound on the excess."""

# Speed. Where passes are slow, the search spends more on each, so as to make fewer.

SLOW_CELLS = 3e6
"""A pass over so many cells outweighs the arithmetic between passes. What follows applies in full from there."""
SLOW_CAUCHY_SHARE = 0.03
SLOW_STEP_SHARE, BEST_CONTRACTION = 0.3, 0.01
"""A Newton step takes up to the first, but no more precision than the second part of its error."""
MAX_ERROR_TOLERANCE = 2.5
"""The last step removes most of a somewhat larger error too, and the error bar allows for the rest."""
ROUND_CURVATURE = 0.45
"""Where no direction is flatter than this, a slow step does without its second probe."""
MIN_SAMPLED_CELLS = 6e5
"""Fewer aren't worth sampling."""
SCALE_STRENGTH = 90.0
"""Of the sample in which a scale is sought."""
POOLED_STRENGTH = 1000.0
"""Times √columns: of the sample for the fit of all keys' rows, which then needs no more than the least share."""
NARROW_WORK = 0.05
"""The narrow columns' fits stop after this part of a pass over all rows, or after SLOW_CELLS if that is more."""

# Counting and sampling

COUNT_NOISE = 0.12
"""The count only sizes the steps, so it may be rough."""
COUNT_ROUNDS = 3
"""Each round can find that 1 / COUNT_NOISE times fewer rows are usable."""
MISSING_DEVIATIONS = 3.0
"""The evidence that some rows are unusable."""
PRESENT_DEVIATIONS = 2.5
"""The evidence that some rows are usable."""
NOTED_UNUSABLE = 0.1
"""A larger fraction of unusable rows gets a note."""
MIN_STRENGTH = 10.0
"""A key's strength is its count times mu. Below this no plan works, so a lower noisy count is raised to it."""
SAMPLE_STRENGTH, SAMPLE_WIDTH = 17.0, 200
"""A sample's strength is the first times √(columns + the second), so the early stages cost little of the budget."""
SAMPLE_ROWS = 1000
"""The minimum. Fewer rows would be no faster."""
SAMPLE_RATES = Range(0.01, 0.4)
"""At the minimum, the sample's passes cost little beside one over all rows. Above the maximum, it saves nothing."""

# The search for a scale, in natural logarithms of the distance from the start

FIRST_LOG_SCALE, FIRST_LOG_STRIDE = 2.0, 3.0
"""Most tables lie between 1 and 10,000 from the origin, which these reach in a step or two."""
LOG_SCALE_TOLERANCE = 3.1
"""The Cauchy fit closes such a gap in a step or two."""
SCALE_STEPS = 16
"""Enough to double the stride across all floats, and bisect."""
SCALE_NOISE = 0.25
"""The answer is nearly always 1 or -1."""
SCALE_DEVIATIONS = 1.3
"""The evidence that most rows are within a scale. A tie goes to the larger scale, from which more rows are seen."""

# The Cauchy fit

CAUCHY_STEPS = 40
"""Only a majority of duplicate rows needs so many, as the scale falls toward 0."""
CAUCHY_NOISES = Range(0.06, 0.3)
"""The target, and the maximum. The first shows the slope toward a majority of 60%."""
CAUCHY_NOISE_NORMS = Range(0.62, 1.1)
"""The same over all columns. Many noisy steps converge faster than a few exact ones."""
LEVEL_SLOPE, LEVEL_DEVIATIONS = 0.2, 1.35
"""A slope that is not clearly above this is left to the descent, which follows it faster."""
ZOOM, DEFICIT = 2.0, 0.22
"""A level fit tries a scale this many times smaller, and ends if the surplus there is below minus the second."""
BALANCED_SURPLUS, BALANCED_DEVIATIONS = 0.1, 3.0
"""It needs no such trial if its surplus is clearly below that of a majority of 55%."""
LASTING_PART = 0.65
"""A surplus lasts if a step leaves this part of it."""
MIN_WEIGHT_DEVIATIONS = 1.8
"""A step divides by the rows' weight, so that is taken to be above its noise."""
MAX_LOG_GROWTH = 10.0
"""In one step, so that a long stride can't leave the rows far behind."""
REFIT_MOVE = 0.38
"""A descent that moves farther from the fit than this, in harmonic distances, starts another fit."""
REFIT_SCALE, REFIT_GAIN = 0.65, 0.4
"""The scale from which that fit starts, and that below which it is accepted."""

# The descent: its start

START_STENCIL = 0.3
"""The first half-width and smoothing, in Cauchy scales."""
START_ERROR, START_STEP_ERROR, START_AXIAL_ERROR = 0.14, 0.5, 0.15
"""The gradient where the Cauchy fit ends: from its bias, from its last step, and along the flattest axis."""
START_DISTANCE_ERROR, START_AXIAL_CURVATURE_ERROR = 0.2, 0.3
"""How far real tables are from isotropic rows with that scale."""
EXPLORING_WIDTHS, EXPLORING_HALF_WIDTH = (3, 9), 0.6
"""One step from each of these widths, as each triples the overlap with a flat direction. Farther probes see less."""
EXPLORING_NOISE_NORMS = Range(0.1, 0.24)
"""The target, and the maximum."""

# The descent: its steps

NEWTON_STEPS = 30
"""For each part of the descent. Only a point mass at the median needs so many."""
PAUSE_ERROR, LAST_ERROR = 1.2, 1.7
"""In units of the final noise: the error at which to look for narrow columns, and from which one more step will do."""
LONGEST_STEP = 0.65
"""A majority that is all at one point is at least half a harmonic distance away, so this hardly overshoots it."""
SURPRISE_DEVIATIONS = 3.0
"""A measurement that is farther than this from its forecast widens the forecast's variance."""
MODEL_ERROR = 0.3
"""The part of a short step that the model gets wrong in two columns. In more, most have the usual curvature."""
MIN_FLATNESS = 0.15
"""Bounds the gain of the power iteration while the axis is still far from any flat direction."""
MISALIGNMENT = 0.75
"""How much of the axis's variance is taken to stiffen it, so that a step along a poor axis is short."""
PINNED_DEVIATIONS, PINNED_ENTRY_DEVIATIONS = 3.0, 4.0
"""The evidence that frees the narrow columns again: from all of them, and from one."""

# The descent: its two probes

SMOOTHING_DEVIATIONS, MAX_SMOOTHING = 4.5, 0.11
"""The smoothing measures the harmonic distance to one part in the first. It also rounds off kinks."""
RISE_DEVIATIONS, MAX_RISE = 5.0, 0.13
"""The gradient should rise by so many final noises from the centre to a probe, for the check to succeed."""
COVERED_ERRORS = 2.2
"""The probes should enclose the median, so they reach this many axial errors."""
EXPLORATION, MAX_EXPLORATION = 2.5, 0.2
"""While the axis is unknown they reach this many errors, so that the power iteration outweighs its noise."""
HALF_WIDTH_GROWTH = 2.3
"""The maximum in one step."""
SLOPE_DEVIATIONS, HALF_WIDTH_ON_SLOPE = 2.0, 0.35
"""On a clear slope they reach no farther than the second, as a probe beyond the majority would hide the way to it."""
FINEST_STENCIL = 1e-5
"""In Cauchy scales. Where rows coincide at the median, the descent would otherwise close in for ever."""
FINEST_RESOLUTIONS = 8.0
"""And in floating point's own steps, so that the probes stay apart."""

# Narrow columns

NARROW_ERRORS = 3.0
"""A column is narrow if most of its values are within so many errors of the point."""
NARROW_NOISE, NARROW_STEPS = 0.33, 12
"""Each step narrows a column's error about 1 / noise times. A point mass would go on for ever."""
NARROW_SHRINKAGE, NARROW_SLOPE, NARROW_SLOPE_DEVIATIONS = 0.55, 0.05, 2.0
"""A column's fit goes on while two steps shrink its scale by the first, or its slope is clearly above the second."""
PILOT_COLUMNS, MIN_PILOT_KEYS = 32, 20
"""The most columns in a pilot that saves time, and the fewest keys for one that saves budget."""
PILOT_NOISE, PILOT_SCORE = 0.15, 0.2
"""Of a pilot's mean score: the target, and the evidence. A column that is far narrower than its error scores 0.7."""
FREED_GAIN = 0.1
"""The Kalman gain for a pinned column from which its pin is taken to be wrong."""
NOTED_NARROWNESS = 0.03
"""A column whose scale is below this part of its noise gets a note."""

# The error bar

CHECK_DEVIATIONS = 2.3
"""By which the gradient must point inward at each probe. A false check then has a probability of about 1%."""
FIRST_CHECK_PART = 0.75
"""Of the share for the two wider checks."""
WIDER_RISE_DEVIATIONS, WIDER_FACTOR = 7.5, 2.0
"""A wider check expects the gradient to rise by so many of its noises, and reaches at least so many times as far."""
NOISES_IN_BRACKET = 5.0
"""The documented promise: the median is within so many times `noise`."""
STENCIL_BIAS = 0.85
"""Times the squares of the smoothing and the half-width: how far they may shift the point near a point mass."""
AXIS_DEVIATIONS = 4.0
"""In a flat valley the median may be at the bracket's very end, so the axis's entries are taken at their largest."""
MAX_ERROR = 0.5
"""The model holds only where the gradient's norm is well below 1."""
MAX_NOISE, MAX_BRACKET = 0.37, 0.6
"""A step toward a tight majority leaves a wider error bar, and such a majority is about a bracket away or more."""
NOISE_IN_SCALES = Range(0.3, 1.1)
"""The widest useful error bar, in Cauchy scales: near the fit's centre, and in one round cloud."""
MAX_FIT_OFFSET, MIN_FIT_AGREEMENT, MIN_FIT_CURVATURE = 0.45, 0.5, 0.15
"""Near is within the first. Round rows have that scale to a factor of the second, and no curvature below the third."""
NEGLIGIBLE_NOISE = 2.0**-26
"""Of the point's largest entry, or of 1: half of a float's digits, which is useful whatever the spread."""
EDGE_MARGIN = 0.001
"""Of the ball's radius: how near to its edge a point without an error bar counts as on it."""
