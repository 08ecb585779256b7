"""A Prefect server on loopback, for as long as the process that started it lives.

Prefect's own temporary server outlives a flow that is killed. This one ends when its standard input closes,
which the system sees to however the parent ends.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
from filelock import FileLock
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

HOST = "127.0.0.1"
START_SECONDS, STOP_SECONDS = 300, 10


@contextmanager
def prefect_api(*, lasting: bool = False) -> Iterator[None]:
    """Use the user's server, or else our own. A lasting one has the UI and runs schedules."""
    with ExitStack() as stack:
        if url := get_current_settings().api.url:
            _require_answer(url)
        else:
            url = stack.enter_context(_own_server(lasting))
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
            for sender in (EventsWorker, APILogWorker):  # while the server is still there to hear them
                stack.callback(sender.drain_all, timeout=STOP_SECONDS)
        yield


@contextmanager
def leaving_no_process() -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, and on either end whatever was started in the block."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = set(psutil.Process().children(recursive=True))
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BaseException:
        started = set(psutil.Process().children(recursive=True)) - earlier
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, STOP_SECONDS)
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)


def _require_answer(url: str) -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            url = str(httpx.URL(url).copy_with(userinfo=b""))  # the ledger keeps this message
            raise OSError(
                f"The Prefect server at {url} does not answer ({error}). Start it, or unset PREFECT_API_URL."
            )


@contextmanager
def _own_server(lasting: bool) -> Iterator[str]:
    settings = get_current_settings()
    with _listener(settings.server.api.port if lasting else 0) as listener:
        url = f"http://{HOST}:{listener.getsockname()[1]}/api"
        own = {"PREFECT_SERVER_UI_API_URL": url} if lasting else {"PREFECT__SERVER_EPHEMERAL": "1"}
        if not settings.server.ui.static_directory:  # the default, in the install, may be read-only
            own["PREFECT_SERVER_UI_STATIC_DIRECTORY"] = str(settings.home / "ebpipe-ui")
        settings.home.mkdir(parents=True, exist_ok=True)
        # Two servers that both made Prefect's database would trip over each other.
        turn = FileLock(settings.home / "ebpipe-start.lock").acquire()
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=os.environ | settings.to_environment_variables(exclude_unset=True) | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C must leave it up until the run has told it how it ended
        )
    try:
        with turn:
            _await_start(url)
        yield url
    finally:
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=STOP_SECONDS)
        server.kill()
        server.wait()


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError:  # taken, perhaps by another project's server
        return socket.create_server((HOST, 0))


def _await_start(url: str) -> None:
    try:  # the socket already listens, so this waits until the server takes it up
        httpx.get(f"{url}/health", timeout=START_SECONDS, trust_env=False)
    except httpx.TransportError as error:
        raise OSError(f"Prefect's server did not start ({error}). Try another PREFECT_HOME.") from None


def _serve(listener: socket.socket) -> None:
    gc.disable()  # building the app makes a great many objects, and hardly any garbage
    import uvicorn
    from prefect.server.api.server import create_app

    def stop_with_parent() -> None:
        os.read(0, 1)
        server.should_exit = True
        time.sleep(STOP_SECONDS)
        os._exit(1)

    server = uvicorn.Server(uvicorn.Config(create_app(final=True), log_level="error", lifespan="on"))
    gc.freeze()
    gc.enable()
    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run([listener])
    os._exit(0)  # the interpreter's own tidying would take a second


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
