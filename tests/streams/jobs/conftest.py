import pytest

from laneway.outbox.capture import install as outbox
from laneway.streams.jobs import Jobs, store


@pytest.fixture
def install(shop):
    """Sets up the source alone, which is all that a mutation needs, and returns its `Jobs`."""
    made = []

    def install():
        outbox.install(shop.config)
        store.install(shop.config)
        made.append(Jobs(shop.config))
        return made[-1]

    yield install
    for jobs in made:
        jobs.close()
