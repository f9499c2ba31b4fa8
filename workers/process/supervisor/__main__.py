"""The supervisor process, as `link` starts it."""

import socket
import sys

from orchestra.workers.process.supervisor.loop import Watch
from orchestra.workers.process.supervisor.protocol import Channel

if __name__ == "__main__":
    runner, requests, notices, write_lock = sys.argv[1:]
    with socket.socket(fileno=int(requests)) as connection:
        Watch(int(runner), Channel(connection), int(notices), write_lock or None).serve()
