"""libpq's several hosts and MySQL's ssl-mode, against real servers."""

import shutil
import subprocess
from contextlib import closing

import pytest
from sqlalchemy.exc import SQLAlchemyError

from forebay.errors import ConfigError
from forebay.pools import Pool, PoolSettings, parse_url
from processors.destinations.sql import SqlDestination
from tests.support.mariadb import MariaDb
from tests.support.rig import Rig
from tests.support.servers import Postgres, program, server_folder
from tests.support.verifying import to_table


def ask(url, query):
    with closing(Pool(url, PoolSettings(), "x")) as pool, pool.engine.connect() as connection:
        return connection.exec_driver_sql(query).one()[-1]


def is_encrypted(url):
    return bool(ask(url, "SHOW STATUS LIKE 'Ssl_cipher'"))


def address(url):
    return SqlDestination(type="sql", url=url, table="t", key="id").address()


def test_a_host_that_is_down_or_read_only_is_passed_over(postgres, tmp_path, clock):
    with Postgres() as first:
        port = first.port
        first.sql("ALTER SYSTEM SET default_transaction_read_only = on")
        first.sql("SELECT pg_reload_conf()")
        url = postgres.new_database().replace("@", f"@127.0.0.1:{port},")
        either = postgres.url().replace("@", f"@127.0.0.1:{port},")
        assert ask(either, "SHOW port") == str(port)
        assert ask(f"{either}?target_session_attrs=read-write", "SHOW port") == str(postgres.port)
    with Rig(tmp_path, url, clock) as rig:
        rig.configure(to_table(url))
        rig.run({"id": 1})
        assert rig.sql("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("rest", "hosts", "ports"),
    [
        ("a,b/x", "a,b", ","),
        ("a,b:5433", "a,b", ",5433"),
        ("[::1]:1,%2Frun%2Fpg:2/x?sslmode=require", "::1,/run/pg", "1,2"),
        ("/x?host=a,b&port=5433", "a,b", "5433,5433"),
    ],
)
def test_hosts_are_read_as_libpq_reads_them(rest, hosts, ports):
    url = parse_url(f"postgres://ann:sword,fish@{rest}", "x")
    assert (url.password, url.query["host"], url.query["port"]) == ("sword,fish", hosts, ports)


def test_the_order_and_spelling_of_hosts_do_not_move_a_table():
    spellings = ["a:5432,b:1/x", "B:1,a/x", "/x?host=b,a&port=1,5432", "/x?host=a&host=b:1"]
    [one] = {address(f"postgresql://{rest}") for rest in spellings}
    assert one.server not in (None, address("postgresql://a,c:1/x").server)


@pytest.fixture(scope="module")
def tls():
    """A server whose certificate names localhost, and the folder with that and another."""
    folder = server_folder()
    for name in ("own", "other"):
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key"
        request += f" -out {name} -addext subjectAltName=DNS:localhost"
        command = [program("openssl", "openssl"), *request.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "own.key").chmod(0o644)
    with MariaDb(f"--ssl-cert={folder}/own", f"--ssl-key={folder}/own.key") as server:
        yield server.url(), folder
    shutil.rmtree(folder)


def test_each_ssl_mode_on_a_server_with_tls(tls):
    url, folder = tls
    named = url.replace("127.0.0.1", "localhost")
    assert not is_encrypted(f"{url}?ssl-mode=DISABLED")
    for good in (
        f"{url}?ssl-mode=PREFERRED",
        f"{url}?ssl-mode=required&ssl-ca={folder}/other",
        f"{url}?ssl-mode=VERIFY_CA&ssl-ca={folder}/own",
        f"{url}?ssl-ca={folder}/own",
        f"{named}?ssl-mode=VERIFY_IDENTITY&ssl-ca={folder}/own",
    ):
        assert is_encrypted(good)
    for bad in (
        f"{url}?ssl-mode=VERIFY_CA&ssl-ca={folder}/other",
        f"{url}?ssl-ca={folder}/other",
        f"{url}?ssl-mode=VERIFY_IDENTITY&ssl-ca={folder}/own",
        f"{named}?ssl-mode=VERIFY_IDENTITY&ssl-ca={folder}/other",
    ):
        with pytest.raises(SQLAlchemyError, match="certificate verify failed"):
            is_encrypted(bad)


def test_only_preferred_falls_back_on_a_server_without_tls(mariadb):
    assert not is_encrypted(f"{mariadb.url()}?ssl-mode=PREFERRED")
    with pytest.raises(SQLAlchemyError, match="SSL is required"):
        is_encrypted(f"{mariadb.url()}?ssl-mode=REQUIRED")


@pytest.mark.parametrize(("mode", "cure"), [("on", "Choose from"), ("VERIFY_CA", "Add &ssl-ca")])
def test_an_ssl_mode_that_cannot_work_is_refused(mode, cure):
    with pytest.raises(ConfigError, match=cure):
        parse_url(f"mysql://127.0.0.1/x?ssl-mode={mode}", "x")
