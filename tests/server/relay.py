"""A TCP relay in front of a test's server, which can drop a connection at a chosen moment."""

import socket
import socketserver
from contextlib import suppress
from threading import Thread


class Relay(socketserver.ThreadingTCPServer):
    """Each of `faults` is (a request, bytes of its reply), and strikes once: the connection ends in place of those."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Passage)
        self.target, self.faults, self.heard = ("127.0.0.1", port), [], b""
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Passage(socketserver.BaseRequestHandler):
    cut_at = None

    def handle(self):
        with socket.create_connection(self.server.target) as upstream, suppress(OSError):
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=self._carry_requests, args=(upstream,), daemon=True).start()
            while data := upstream.recv(2**20):
                if self.cut_at and self.cut_at in data:
                    self.request.sendall(data.partition(self.cut_at)[0])
                    break
                self.request.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def _carry_requests(self, upstream):
        faults = self.server.faults
        with suppress(OSError):
            while data := self.request.recv(2**20):
                self.server.heard += data
                if faults and data.startswith(faults[0][0]):
                    _, self.cut_at = faults.pop(0)
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)
