import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def public_data():
    """The folder of public files that the project does not ship."""
    if not (folder := os.environ.get("HEPGOF_TEST_DATA")):
        pytest.skip("HEPGOF_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)
