"""For tests that Django's own runner runs."""

from typing import Any, ClassVar

from django.db import connections  # type: ignore[import-untyped]

from ..schemas.config.detached import Source
from .preparation import prepare
from .published import Published


class PublishedMixin:
    """Gives each test `self.published`. It stands before `TestCase` or `TransactionTestCase`."""

    laneway_config: ClassVar[Source] = None
    laneway_database: ClassVar[str] = "default"
    published: Published

    @classmethod
    def setUpClass(cls) -> None:
        prepare(connections[cls.laneway_database], cls.laneway_config)  # Before the class's transaction.
        parent: Any = super()
        parent.setUpClass()

    def setUp(self) -> None:
        parent: Any = super()
        parent.setUp()
        self.published = Published(connections[self.laneway_database], self.laneway_config)
