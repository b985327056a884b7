"""The voting mechanisms. Each module owns one: its options, calibration, cost and saved form.

To add one, subclass `base.Mechanism`, name its methods in the module's `METHODS`, and list both here.
tests/voting/test_contract.py then holds it to what plans, ledgers and series assume.
"""

from privagg.voting.mechanisms import confident, curve, gnmax, lnmax, plurality, thresholded
from privagg.voting.mechanisms.base import ABSTAINED, Mechanism, Method

__all__ = ["ABSTAINED", "MECHANISMS", "METHODS", "Mechanism", "Method"]

MECHANISMS: dict[str, type[Mechanism]] = {
    mechanism.kind: mechanism
    for mechanism in (
        plurality.Plurality,
        curve.Curve,
        gnmax.GaussianMax,
        lnmax.LaplaceMax,
        confident.ConfidentMax,
        thresholded.ThresholdedMax,
    )
}

METHODS: dict[str, Method] = (
    plurality.METHODS | curve.METHODS | gnmax.METHODS | lnmax.METHODS | confident.METHODS | thresholded.METHODS
)
