"""Two probes on a line give the gradient at their centre, and its change along the line, for the price of one."""

from typing import NamedTuple, Self

from privagg.median.kernel import Floats


class Stencil(NamedTuple):
    """The probes lie `half_width` from the centre, along the axis. Distances are smoothed by `smoothing`."""

    half_width: Floats
    smoothing: Floats


class Measurement(NamedTuple):
    """Noisy means over a key's rows. The objective is the mean of the smoothed distances to the rows."""

    gradient: Floats  # the mean of its gradients at the two probes
    difference: Floats  # half of their difference: about reach * Hessian @ axis
    weight: Floats  # the smoothing over the harmonic distance
    variance: Floats  # of each entry of those

    @classmethod
    def from_signs(cls, signs: Floats, count: Floats, variance: Floats) -> Self:
        """From the sums of spatial signs at the probes, which point against the gradient. One probe counts as both."""
        first, last = signs[0], signs[-1]
        mean = (first + last) * (-0.5 / count)
        return cls(mean[:-1], (first - last)[:-1] * (0.5 / count), -mean[-1], variance)

    def merge_with(self, other: Measurement) -> Measurement:
        """The two weighted by their precision. One with an infinite variance adds nothing."""
        gain = self.variance / (self.variance + other.variance)
        return Measurement(
            self.gradient + gain * (other.gradient - self.gradient),
            self.difference + gain * (other.difference - self.difference),
            self.weight + gain * (other.weight - self.weight),
            1 / (1 / self.variance + 1 / other.variance),
        )
