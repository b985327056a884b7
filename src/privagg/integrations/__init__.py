"""Bridges to scikit-learn and Opacus. Each imports its library only when it is itself imported."""

from privagg.integrations.shards import random_shards
from privagg.integrations.sizing import suggest_teachers

__all__ = ["random_shards", "suggest_teachers"]
