import pytest
from hypothesis import HealthCheck, settings

from support.commands import HAS_GPU

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_GPU:
        pytest.skip("needs a GPU")
