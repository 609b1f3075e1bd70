"""A worker ends, and its supervisor starts another."""

import signal

from tests.life.processes import ROLES


def restart_worker(shop, source, random):
    role = random.choice(ROLES)
    shop.processes.stop(role)
    return role


def kill_worker(shop, source, random):
    role = random.choice(ROLES)
    shop.processes.stop(role, number=signal.SIGKILL)
    return role
