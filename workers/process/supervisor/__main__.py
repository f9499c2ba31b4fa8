"""The supervisor process, as `connection.py` starts it."""

import socket
import sys

from orchestra.workers.process.supervisor.loop import SupervisorLoop
from orchestra.workers.process.supervisor.protocol import Channel

if __name__ == "__main__":
    worker, requests, notices, write_lock = sys.argv[1:]
    with socket.socket(fileno=int(requests)) as connection:
        SupervisorLoop(int(worker), Channel(connection), int(notices), write_lock or None).serve()
