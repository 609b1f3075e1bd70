"""A further process of `laneway run --workers N`. It runs the lanes role only."""

import os

import structlog

from ..runtime.child_main import take_orders
from ..runtime.errors import LanewayError, describe
from ..runtime.logs import configure_logging
from .worker import SIBLING_STATUS, run_worker


def _main() -> int:
    configure_logging()
    (config, targets, listen), stop = take_orders()
    try:
        return SIBLING_STATUS[run_worker(config, ["lanes"], targets, listen, stop=stop)]
    except LanewayError as error:
        structlog.get_logger().error("cannot start", reason=describe(error))
        return SIBLING_STATUS["crashed"]


if __name__ == "__main__":
    os._exit(_main())  # A client library's thread must not keep the process from ending.
