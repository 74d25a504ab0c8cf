"""A loopback stand-in for the Hugging Face hub, which serves one file for every request."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class HubServer(ThreadingHTTPServer):
    """Use as a context manager, and set HF_ENDPOINT to `url` in the process under test.

    Attributes:
        mode: "ok", "fail" (status 403) or "interrupt" (the connection closes at half the file).
        resume: A download pauses at half the file while this event is cleared.
        requests: The (method, path) of each request so far.
    """

    def __init__(self, content, mode="ok"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.content, self.sha256 = content, hashlib.sha256(content).hexdigest()
        self.mode, self.requests, self.resume = mode, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.resume.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.resume.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        server = self.server
        server.requests.append((self.command, self.path))
        # Refusing to resume makes an interruption final, without the client's retries.
        is_resumption = server.mode == "interrupt" and "Range" in self.headers
        if server.mode == "fail" or is_resumption or "/resolve/" not in self.path:
            self.send_error(403)
            return None
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        size = len(server.content)
        self.send_response(206 if start else 200)
        self.send_header("X-Repo-Commit", self.path.split("/")[-2])
        self.send_header("ETag", f'"{server.sha256}"')
        self.send_header("Content-Length", str(size - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.end_headers()
        return memoryview(server.content)[start:]

    def do_GET(self):
        if body := self.do_HEAD():
            self.wfile.write(body[: len(body) // 2])
            self.server.resume.wait()
            if self.server.mode != "interrupt":
                self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass
