import pytest

from tests.support.vast import Vast


@pytest.fixture
def vast(cloud):
    return Vast(cloud)
