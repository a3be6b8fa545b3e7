"""A live Airflow on loopback ports: API server, scheduler with LocalExecutor, DAG processor, triggerers.

with playground(home, ["ecs"]) as (env, simulators), Stack(home, env) as airflow:
    airflow.api.wait_for_dag("retrain_digits")
    run = airflow.api.trigger("retrain_digits", conf={"target": "training_ecs"})
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import requests

from airflow_train_provider.testing.ports import free_port

from .rest import Api

STARTUP_TIMEOUT = 600
_MARK = "AIRFLOW_STACK_ID"
_NEW_PROCESS = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "start_new_session": True}


class Stack:
    """Starts on entry. On exit it ends every process that it led to, local training jobs included.

    :param home: Becomes `AIRFLOW_HOME`. Each component logs to `home/components/NAME.log`.
    :param env: Laid over the environment and the settings here.
    :param postgres: Use PostgreSQL rather than SQLite, which suits one triggerer and few tasks.
    """

    def __init__(self, home, env=None, *, triggerers=1, postgres=False, port=None):
        self.home = Path(home)
        self.url = f"http://127.0.0.1:{port or free_port()}"
        self.api = Api(self.url, "admin", secrets.token_urlsafe(12))
        self.env = {**os.environ, **self._settings(), **(env or {})}
        # Without cached bytecode, each component takes several times as long to start.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.api_server = Component(self, "api-server", "api-server")
        # Log servers listen on every interface, and all logs are in one folder anyway.
        self.scheduler = Component(self, "scheduler", "scheduler", "--skip-serve-logs")
        self.dag_processor = Component(self, "dag-processor", "dag-processor")
        self.triggerers = [
            Component(self, f"triggerer-{number}", "triggerer", "--skip-serve-logs")
            for number in range(1, triggerers + 1)
        ]
        self.components = [self.api_server, self.scheduler, self.dag_processor, *self.triggerers]
        self._postgres = postgres

    def __enter__(self):
        (self.home / "components").mkdir(parents=True, exist_ok=True)
        (self.home / "passwords.json").write_text(json.dumps({self.api.user: self.api.password}))
        with ExitStack() as cleanup:
            if self._postgres:
                self.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = cleanup.enter_context(postgresql())
            cleanup.callback(self._end_everything)
            self.cli("db", "migrate")
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error):
        self._cleanup.close()

    def start(self):
        """Start the components that are not running, and wait until Airflow is healthy."""
        # A task that is resumed before the API server answers would fail, and spend a retry.
        self._start([self.api_server], until=self._api_answers)
        self._start(self.components, until=self._is_healthy)

    def _api_answers(self):
        address = urlsplit(self.api.url)
        with socket.socket() as probe:
            return probe.connect_ex((address.hostname, address.port)) == 0

    def _start(self, components, *, until):
        for component in components:
            component.start()
        deadline = time.monotonic() + STARTUP_TIMEOUT
        while not until():
            for component in components:
                if not component.is_running:
                    raise RuntimeError(f"{component.name} ended:\n{component.log.read_text()[-3000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"Airflow did not come up. See {self.home / 'components'}.")
            time.sleep(0.5)

    def cli(self, *arguments):
        """Run an `airflow` command, and return what it printed."""
        command = [sys.executable, "-m", "airflow", *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"`airflow {' '.join(arguments)}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _is_healthy(self):
        try:
            health = self.api.get("monitor/health")
        except requests.RequestException:
            return False
        parts = ["metadatabase", "scheduler", "dag_processor", *(["triggerer"] if self.triggerers else [])]
        return all(health[part]["status"] == "healthy" for part in parts)

    def _end_everything(self):
        for component in self.components:
            component.kill()
        # Local jobs, and the tasks of a killed worker, are nobody's children any more.
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_MARK) == self.env[_MARK]:
                    _send([process, *process.children(recursive=True)], signal.SIGKILL)

    def _settings(self):
        return {
            _MARK: secrets.token_hex(8),
            "SPT_NOENV": "1",  # Or a process that sets its title would overwrite the mark.
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": self.url.rpartition(":")[2],
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.home / "passwords.json"),
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
            # The defaults of these three are too short for a small machine that is busy.
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
        }


class Component:
    """One `airflow` command, with the processes below it."""

    def __init__(self, stack, name, *arguments):
        self.name = name
        self.log = stack.home / "components" / f"{name}.log"
        self._command = [sys.executable, "-m", "airflow", *arguments]
        self._env = stack.env
        self._process = None

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def processes(self):
        """Its own process first, then its descendants. Local training jobs have detached by then."""
        if not self.is_running:
            return []
        main = psutil.Process(self._process.pid)
        return [main, *main.children(recursive=True)]

    def start(self):
        if not self.is_running:
            with self.log.open("a") as log:
                self._process = subprocess.Popen(self._command, env=self._env, stdout=log, **_NEW_PROCESS)

    def signal(self, number):
        """Signal all its processes. SIGSTOP stalls it, and SIGCONT wakes it."""
        _send(self.processes(), number)

    def kill(self):
        """End it with no warning, as a lost machine would."""
        self.signal(signal.SIGKILL)
        if self._process:
            self._process.wait()

    def stop(self, grace=60):
        """End it as a container's runtime would: SIGTERM to the main process, and later SIGKILL to all."""
        if processes := self.processes():
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
            _send(processes, signal.SIGKILL)
            self._process.wait()

    def restart(self):
        self.stop()
        self.start()


@contextmanager
def postgresql():
    """Yield the URL of an empty database on a server of its own."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    if not initdb:
        raise RuntimeError("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    port, password = free_port(), secrets.token_hex(16)
    # The server refuses to run as root.
    owner = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="airflow-postgres-") as folder:

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **owner)

        if owner:
            shutil.chown(folder, "postgres")
        Path(folder, "password").write_text(password)
        run("initdb", "--username=airflow", "--pwfile=password", "--auth=password", "-EUTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off -c max_connections=200"
        run("pg_ctl", "start", "--log=server.log", f"--options={options}", "--timeout=300")
        try:
            yield f"postgresql+psycopg2://airflow:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
