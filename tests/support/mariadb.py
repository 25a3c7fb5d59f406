"""A MariaDB server that the tests start for themselves, on loopback."""

import os
import shutil
import signal
import subprocess
import uuid
from contextlib import contextmanager

import pymysql

from tests.support.servers import (
    DatabaseServer,
    free_port,
    program,
    server_folder,
    unprivileged,
)


class MariaDb(DatabaseServer):
    """Its sql_mode is empty and its time zone is not UTC, as on many an old server."""

    def __init__(self, *options):
        self._server_options = options
        self._program = program("mariadbd", "mariadb-server")
        install = program("mariadb-install-db", "mariadb-server")
        self.folder = server_folder()
        self.port = free_port()
        self._options = ["--no-defaults", f"--datadir={self.folder}/data"]
        self._options += ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]
        subprocess.run(
            [install, *self._options, "--auth-root-authentication-method=normal", "--skip-test-db"],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **unprivileged(),
        )
        self.start()

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = [f"--port={self.port}", "--bind-address=127.0.0.1", "--skip-name-resolve"]
        options += [f"--socket={self.folder}/socket", "--sql-mode=", "--default-time-zone=-06:00"]
        options += self._server_options
        self._launch([self._program, *self._options, *options], pymysql.OperationalError)

    def url(self, database="mysql"):
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, parameters=None, database="mysql"):
        address = {"host": "127.0.0.1", "port": self.port, "user": "root", "database": database}
        with pymysql.connect(**address, autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute(statement, parameters)
            return list(cursor.fetchall()) if cursor.description else None

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return self.url(name)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)  # until every thread has stopped
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def crash(self):
        self.process.kill()
        self.process.wait()
