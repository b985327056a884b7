"""What a plan is made of, and its JSON form. Version 1 must open, with the same id, in every later release."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privagg.errors import InvalidInput
from privagg.privacy.parameters import validate_choice, validate_integer, validate_label, validate_positive
from privagg.voting.mechanisms import MECHANISMS, METHODS, Mechanism
from privagg.voting.priors import prior_weights
from privagg.voting.request import Request, SeriesPart, check_classes, check_queries, validate_cost
from privagg.voting.teachers import Teachers

FORMAT, VERSION = "privagg plan", 1
_UNHASHED_KEYS = "objection", "purpose"


@dataclass(frozen=True, eq=False)
class PlanSpec:
    """Everything that determines a plan's answers. Its request's budget is what the plan really spends.

    `name` is random unless the user chose it, so that two plans made alike are still two plans to a ledger.
    `objection` is why a plan that "auto" chose won't answer, and `purpose` labels its charge. The id covers neither.
    """

    request: Request
    method: str
    reason: str
    mechanism: Mechanism
    name: str
    objection: str | None = None
    purpose: str | None = None

    def __post_init__(self) -> None:
        if self.mechanism.free_text != self.request.free_text or not self.mechanism.fits_request(self.request):
            raise InvalidInput("its mechanism isn't within its stated guarantee")

    def hashed_content(self) -> dict[str, Any]:
        request = self.request
        return {
            "method": self.method,
            "reason": self.reason,
            "teachers": request.teachers.to_dict(),
            "classes": list(request.classes) or None,
            "queries": request.queries,
            "guarantee": request.budget._asdict(),
            "mechanism": self.mechanism.to_saved(),
            "prior": request.weights.tolist(),
            "name": self.name,
            **({} if request.series is None else {"series": request.series._asdict()}),
        }

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.hashed_content(), sort_keys=True).encode()).hexdigest()


def write_spec(spec: PlanSpec, answered: int) -> dict[str, Any]:
    header = {"format": FORMAT, "version": VERSION, "id": spec.id, "answered": answered}
    notes = {name: note for name in _UNHASHED_KEYS if (note := getattr(spec, name)) is not None}
    return header | spec.hashed_content() | notes


def read_spec(saved: object) -> tuple[PlanSpec, int]:
    """Certify a saved plan again. Returns it, and how many queries it had answered."""
    if not isinstance(saved, Mapping) or saved.get("format") != FORMAT:
        raise InvalidInput("this isn't a saved plan: use Plan.save or privagg plan --save")
    if saved.get("version") != VERSION:
        raise InvalidInput(f"this plan has version {saved.get('version')!r}, not {VERSION}: upgrade privagg")
    try:
        spec = _parse_spec(saved)
        if spec.id != saved["id"]:
            raise InvalidInput("its content doesn't match its id")
        return spec, validate_integer("answered", saved["answered"], 0)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        cause = str(error).split(":")[0] if isinstance(error, InvalidInput) else "a field is missing or malformed"
        raise InvalidInput(f"this plan was edited or damaged ({cause}): restore it, or make a new one") from error


def _parse_spec(saved: Mapping[str, Any]) -> PlanSpec:
    teachers = Teachers(**saved["teachers"])
    weights = np.array(saved["prior"], np.float64)
    if weights.shape != prior_weights(weights, teachers.count).shape or weights.max() > 1:
        raise InvalidInput("its prior isn't a weight for each count")
    cost = validate_cost(saved["guarantee"]["epsilon"], saved["guarantee"]["delta"])
    classes, queries = check_classes(saved["classes"]), check_queries(saved["queries"])
    part = saved.get("series")
    series = None if part is None else SeriesPart(str(part["name"]), validate_positive("weight", part["weight"]))
    request = Request(teachers, classes, cost, queries, weights, series=series)
    mechanism = MECHANISMS[saved["mechanism"]["kind"]].from_saved(saved["mechanism"])
    method = validate_choice("method", saved["method"], METHODS)
    notes = {name: validate_label(name, saved.get(name)) for name in _UNHASHED_KEYS}
    spec = PlanSpec(request, method, str(saved["reason"]), mechanism, str(saved["name"]), **notes)
    mechanism.check_loaded(request)
    return spec
