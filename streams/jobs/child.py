"""The process of one job."""

import sys
import threading

from ...runtime.child_main import main
from ...schemas.config import Config


def _run(config: Config, stop: threading.Event) -> None:
    import structlog

    from ...runtime import sharing
    from .runner import run_job, tune_process

    tune_process()
    sharing.begin()
    log = structlog.get_logger().bind(job=sys.argv[1])
    log.info("job taken up")
    job = run_job(config, sys.argv[1], stop, stay=False)
    log.info(
        "job put down", state=job.state, reason=job.reason, notes=job.progress.notes, **job.progress.counts
    )


if __name__ == "__main__":
    main(_run, "a job waits", "a job crashed")
