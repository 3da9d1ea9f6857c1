import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; tests that ask for it skip without one."""
    folder = os.environ.get("NMCIL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("NMCIL_DATA is not set")
    return Path(folder)
