"""Every audit: the `AUDITS` of each module in this directory."""

from importlib import import_module
from pathlib import Path

_SOURCES = sorted(path for path in Path(__file__).parent.glob("*.py") if not path.stem.startswith(("_", "test_")))
_MODULES = {path.stem: import_module(f"tests.audits.{path.stem}") for path in _SOURCES if path.stem != "registry"}

AUDITS_BY_MODULE = {name: module.AUDITS for name, module in _MODULES.items() if hasattr(module, "AUDITS")}
ALL_AUDITS = [audit for audits in AUDITS_BY_MODULE.values() for audit in audits]


def compute_bounds(index: int, effort: int) -> tuple[float, float]:
    """One audit's bounds for the real mechanism and its weakened copy. An index pickles, and an attack doesn't."""
    audit = ALL_AUDITS[index]
    return audit.lower_bound(effort=effort), audit.lower_bound(weakened=True)
