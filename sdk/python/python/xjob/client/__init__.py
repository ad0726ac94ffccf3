"""Submits, queries and follows jobs through an `xjob server`.

server = Server()
job = server.submit(["./train"], rules=["loss < 0.01"])
for firing in server.firings(job):
    print(firing["rule"])
print(server.wait(job)["state"])
"""

from ._errors import Error, Refused, Unreachable
from ._server import Server, Status
from ._stream import Stream

__all__ = ["Error", "Refused", "Server", "Status", "Stream", "Unreachable"]
