"""The signal-to-noise ratio that labelling with features requires. It depends on public numbers alone."""

from privagg.voting.teachers import Teachers

RECOMMENDED_SIGNAL_RATIO = 2.5
"""The multiple of the minimum signal at which students are reliably useful."""

# Fitted to where linear students of 2 to 26 classes stopped being better than a constant prediction.
_BASE_SIGNAL, _SIGNAL_PER_CLASS = 4.0, 1.5


def compute_signal(teachers: Teachers, mu: float) -> float:
    """A unanimous vote's count, over the noise that one changed vote requires under `mu`-GDP."""
    return teachers.count * mu / teachers.overlap


def compute_min_signal(class_count: int) -> float:
    """The signal below which smoothed labels are near chance."""
    return _BASE_SIGNAL + _SIGNAL_PER_CLASS * class_count
