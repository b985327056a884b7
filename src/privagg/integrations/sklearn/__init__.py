"""Private estimators for scikit-learn. Guides: docs/integrations.md and docs/clustering.md."""

try:
    from privagg.integrations.sklearn.ensemble import PrivateEnsembleClassifier
    from privagg.integrations.sklearn.k_medians import PrivateKMedians
    from privagg.integrations.sklearn.nearest_centroid import PrivateNearestCentroid
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error.name} isn't installed: install privagg with its sklearn extra") from error

__all__ = ["PrivateEnsembleClassifier", "PrivateKMedians", "PrivateNearestCentroid"]
