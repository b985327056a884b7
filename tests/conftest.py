import gc
import os
import random
import secrets
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

# Tests run side by side, and the idle threads of linear algebra would spin on the other workers' cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A full collection scans every imported library, so it runs rarely.
gc.set_threshold(50_000)

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def seed_key_source(request, monkeypatch):
    """Unseeded noise differs from call to call, but not from run to run, so that no test fails by chance."""
    from privagg.privacy import noise

    keys, parent = random.Random(request.node.originalname), os.getpid()

    def token_bytes(size):
        return keys.randbytes(size) if os.getpid() == parent else secrets.token_bytes(size)

    if "real_keys" not in request.keywords:
        monkeypatch.setattr(noise, "secrets", SimpleNamespace(token_bytes=token_bytes))


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the tests' names, and a compressed file holds the time at which it was made."""
    return argname if isinstance(val, bytes) and not val.isascii() else None
