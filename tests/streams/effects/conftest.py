from contextlib import closing

import pytest

from tests.streams.effects.rig import Rig
from tests.support.crm import Crm


@pytest.fixture
def crm():
    with Crm() as served:
        yield served


@pytest.fixture
def rig(database, crm):
    with closing(Rig(database)) as made:
        yield made
        crm.release()
