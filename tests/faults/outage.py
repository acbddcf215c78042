"""A loopback proxy in front of a Prefect server, which answers 503 while it is told to."""

import contextlib
import socket
import socketserver
import threading

# With no wait, the client has used up its retries long before the window closes.
REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 0\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.behind) as behind:
            threading.Thread(target=self.answers, args=(behind,), daemon=True).start()
            while (data := self.request.recv(65536)) and not self.server.refusing:
                behind.sendall(data)
            if data:
                self.server.refused += 1
                self.request.sendall(REFUSAL)
                while self.request.recv(65536):  # Closing on an unread body would reset the connection.
                    pass
            behind.shutdown(socket.SHUT_RDWR)

    def answers(self, behind):
        with contextlib.suppress(OSError):
            while data := behind.recv(65536):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_WR)


class Outage(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.behind, self.refusing, self.refused = ("127.0.0.1", port), False, 0
        self.api = f"http://127.0.0.1:{self.server_address[1]}/api"
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
