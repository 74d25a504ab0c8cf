"""Serve the app on a free loopback port and drive it with Chromium, for scripts and tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, sync_playwright

STN = (sys.executable, "-m", "stn_core")
_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]
_TIMEOUT_SECONDS = 120


@contextmanager
def serve_app(
    *options: str,
    stn: Sequence[str] = STN,
    cwd: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Run `stn app` for the duration of the context.

    Args:
        *options: Further command-line options.
        stn: The command that runs `stn`.
        cwd: The server's working directory.
        environment: Environment variables to add for the server.

    Yields:
        The URL, as soon as the server accepts connections.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*stn, "app", "--no-browser", "--port", str(port), *options]
    variables = {**os.environ, **(environment or {})}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=cwd, env=variables) as server:
        try:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The app is not listening on port {port}: {command}")
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    """Launch $CHROMIUM, or the chromium on PATH, or else Playwright's own."""
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_CHROMIUM_ARGUMENTS)


def wait_until_rendered(page: Page) -> None:
    """Wait until `page` has an answer and its script has finished. Raise if the script did."""
    timeout, exception = 1000 * _TIMEOUT_SECONDS, page.get_by_test_id("stException")
    page.locator(".stn-callout").or_(exception).first.wait_for(timeout=timeout)
    page.locator('[data-test-script-state="notRunning"]').wait_for(timeout=timeout)
    if exception.count():
        raise RuntimeError(f"The page raised an exception: {exception.first.inner_text()}")
