"""How many teachers to train for a student."""

from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.parameters import validate_integer, validate_positive, validate_probability
from privagg.voting.signal import RECOMMENDED_SIGNAL_RATIO, compute_min_signal
from privagg.voting.teachers import MAX_TEACHERS

_FACTOR = 2.0  # fitted to students of linear models and trees, on 5,000 to 60,000 records in 2 to 10 classes
_MIN_SHARD_RECORDS = 5  # on average


def suggest_teachers(records: int, classes: int, *, epsilon: float, delta: float) -> int:
    """A number of teachers for labelling public rows with `fit_student` or `features=`.

    More teachers reduce the effect of the noise, and leave each one fewer records. The optimum is near
    2 * (records * classes / mu**2) ** (1/3), where mu is the Gaussian budget that (epsilon, delta) allows. Small data
    gets more, so that the votes rise above the noise, as long as each teacher keeps five records.

    Args:
        records: Roughly how many private records, or groups, there are. The result is published, so give a round
            figure that is public, and not `len(X)`.
        classes: How many classes there are.

    Examples:
        >>> from privagg.integrations import suggest_teachers
        >>> suggest_teachers(30_000, 2, epsilon=1.0, delta=1e-6)
        205
    """
    records, classes = validate_integer("records", records), validate_integer("classes", classes, 2)
    mu = compute_gaussian_mu(validate_positive("epsilon", epsilon), validate_probability("delta", delta))
    balanced = _FACTOR * (records * classes) ** (1 / 3) / mu ** (2 / 3)
    above_noise = RECOMMENDED_SIGNAL_RATIO * compute_min_signal(classes) / mu
    return max(1, round(min(max(balanced, above_noise), records / _MIN_SHARD_RECORDS, MAX_TEACHERS)))
