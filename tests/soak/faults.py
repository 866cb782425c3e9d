"""What goes wrong. Each fault ends with its server running again."""

import time

from .daemon import Daemon
from .servers import DOWN_AFTER_SECONDS, Servers

DOWNTIME_SECONDS = 3


def kill_the_daemon(servers: Servers, daemon: Daemon) -> None:
    daemon.kill()
    time.sleep(DOWNTIME_SECONDS)
    daemon.restart()


def kill_the_primary(servers: Servers, daemon: Daemon) -> None:
    with servers.primary_killed():
        time.sleep(DOWN_AFTER_SECONDS)


def terminate_the_daemon(servers: Servers, daemon: Daemon) -> None:
    daemon.terminate()
    time.sleep(DOWNTIME_SECONDS)
    daemon.restart()


def freeze_the_primary_briefly(servers: Servers, daemon: Daemon) -> None:
    """Long enough for writes to go to the spool, and too short for a failover."""
    servers.primary().freeze(DOWN_AFTER_SECONDS - 1.5)


def kill_the_daemon_while_it_spools(servers: Servers, daemon: Daemon) -> None:
    with servers.primary_killed():
        time.sleep(DOWN_AFTER_SECONDS - 1)
        kill_the_daemon(servers, daemon)


def freeze_the_primary_past_a_failover(servers: Servers, daemon: Daemon) -> None:
    """It wakes up as a second primary, with abandoned writes in its sockets."""
    servers.primary().freeze(DOWN_AFTER_SECONDS * 3)


ALL = [
    kill_the_daemon,
    kill_the_primary,
    terminate_the_daemon,
    freeze_the_primary_briefly,
    kill_the_daemon_while_it_spools,
    freeze_the_primary_past_a_failover,
]
