"""Servers on loopback: web servers that can misbehave, and a real S3 server."""

import contextlib
import hashlib
import http.server
import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import psutil

from tests.support import ROOT

LOOPBACK = "127.0.0.1"
_PARTS = ("master", "volume", "filer", "s3")
WEED = shutil.which("weed") or shutil.which(ROOT / "build/seaweedfs/bin/weed")


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler):
        super().__init__((LOOPBACK, 0), handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """Clients hang up when they are cancelled."""


class ScriptedServer(_Server):
    """`answer` gives the status, body and headers for a request's path and query."""

    def __init__(self):
        super().__init__(_ScriptedHandler)
        self.asked, self.answer = [], None


class WebServer(_Server):
    """Serves a folder, with listings, ranges and ETags."""

    def __init__(self, folder):
        super().__init__(_FolderHandler)
        self.folder = folder
        # These go by the path and query as they were sent.
        self.allows, self.refused, self.redirects = lambda target: True, [], {}
        # The path and length of each file or range that was sent.
        self.sent = []
        # Called with the path of each GET. It may block, or return a status to fail with.
        self.on_get = lambda path: None
        self.gives_tags = self.gives_ranges = True

    def take_sent(self):
        sent, self.sent = self.sent, []
        return sent


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def _answer(self, status, body, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class _ScriptedHandler(_Handler):
    # It hangs up after each answer, so that one can be cut short.
    protocol_version = "HTTP/1.0"

    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.asked.append(self.path)
        self._answer(*self.server.answer(self.path))

    do_HEAD = do_POST = do_GET


class _FolderHandler(_Handler):
    def do_GET(self):
        server, name = self.server, unquote(urlsplit(self.path).path).strip("/")
        path, is_get = server.folder / name, self.command == "GET"
        if location := server.redirects.get(urlsplit(self.path).path):
            return self._answer(302, b"", {"Location": location})
        if not server.allows(self.path):
            server.refused.append(self.path)
            return self._answer(403, b"", {})
        if status := (is_get and server.on_get(name)) or (not path.exists() and 404):
            return self._answer(status, b"", {})
        if path.is_dir():
            names = ["?C=N", *(quote(p.name) + "/" * p.is_dir() for p in path.iterdir())]
            page = "".join(f'<a href="{name}">link</a>' for name in names)
            return self._answer(200, page.encode(), {"Content-Type": "text/html"})
        status, body = 200, path.read_bytes()
        headers = {"ETag": hashlib.sha1(body).hexdigest()} if server.gives_tags else {}
        if server.gives_ranges and (span := self.headers["Range"]):
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            status, body = 206, body[first : last + 1]
        if is_get:
            server.sent.append((name, len(body)))
        return self._answer(status, body, headers)

    do_HEAD = do_GET


class Seaweed:
    """seaweedfs, with its ports and its data kept across restarts."""

    def __init__(self, folder: Path):
        names = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
        self._ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self._folder, self._process = folder, None
        # For clients. With these two, seaweedfs also makes the one account that it has.
        self.environment = {
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self._ports['s3.port']}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def start(self):
        options = self._ports | {
            "dir": self._folder,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "s3": "true",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
        }
        command = [WEED, "server", *(f"-{name}={value}" for name, value in options.items())]
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self._folder, env=self.environment
            )

    def addresses(self):
        connections = psutil.Process(self._process.pid).net_connections()
        return {end.ip for c in connections for end in (c.laddr, c.raddr) if end}

    def kill(self):
        self._process.kill()
        self._process.wait()
        # No option moves these, and they would stay.
        for part in _PARTS:
            port = self._ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def bucket(self, name):
        """Waits until it can be written to, and returns a client of its own."""
        import s3fs

        client = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(Exception):
                socket.create_connection((LOOPBACK, self._ports["s3.port"])).close()
                client.makedirs(name, exist_ok=True)
                client.pipe(f"{name}/ready", b"yes")
                return client
            time.sleep(0.1)
        raise RuntimeError(
            f"seaweedfs did not start:\n{(self._folder / 'log').read_text()[-3000:]}"
        )


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
