"""Database URLs as each database's own client reads them, put in SQLAlchemy's terms."""

import re
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from forebay.errors import ConfigError
from forebay.secrets import hide

EXAMPLE = "Write it like postgresql://user:password@host/database or sqlite:///file.db."

# What precedes the hosts is read as SQLAlchemy reads it, so a comma in a password is no list.
_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^:/]*(?::[^@]*)?@)?+)([^/?@]*,[^/?@]*)([/?].*)?")
_HOST = re.compile(r"(?:\[(.+)\]|([^:]*))(?::([0-9]*))?")
_SSL_MODES = {
    "DISABLED": {"ssl_disabled": "true"},
    "PREFERRED": {},
    "REQUIRED": {"ssl_check_hostname": "false"},  # any ssl option makes PyMySQL insist on TLS
    "VERIFY_CA": {"ssl_check_hostname": "false"},
    "VERIFY_IDENTITY": {"ssl_check_hostname": "true"},
}
_AUTHORITIES = {"ssl_ca", "ssl_capath"}


def parse_url(text: str | URL, name: str) -> URL:
    """The URL with Forebay's choice of driver. No error quotes it: it may hold a password."""
    try:
        url = _with_hosts(text) if isinstance(text, str) else text
    except (ArgumentError, ValueError):
        raise ConfigError(f"The database URL of {name} is not a URL. {EXAMPLE}") from None
    for password in (url.password, *url.normalized_query.get("password", ())):
        hide(password or "")
    if url.password is not None and "@" in f"{url.host}{url.database}{list(url.query)}":
        raise ConfigError(f"The database URL of {name} has an @ in its password. Write it as %40.")
    backend = url.get_backend_name()
    if backend == "sqlite" and url.database in (None, "", ":memory:"):
        raise ConfigError(f"The database URL of {name} names no file. {EXAMPLE}")
    if backend in ("postgres", "postgresql"):
        return _with_a_port_for_each_host(url.set(drivername="postgresql+psycopg"))
    if url.drivername in ("mysql", "mariadb"):
        url = url.set(drivername=f"{backend}+pymysql")
    return _with_ssl_mode(url, name) if url.drivername.endswith("+pymysql") else url


def _with_hosts(text: str) -> URL:
    """Moves libpq's `one:5432,other:5433` into the query."""
    if not (found := _HOSTS.fullmatch(text)):
        return make_url(text)
    start, listed, rest = found.groups("")
    hosts, ports = [], []
    for one in listed.split(","):
        if not (parts := _HOST.fullmatch(one)):
            raise ValueError("not a host and a port")
        hosts.append(unquote(parts[1] or parts[2]))
        ports.append(parts[3] or "")
    url = make_url(start + rest)
    return url.set(query={"host": ",".join(hosts), "port": ",".join(ports), **url.query})


def _with_a_port_for_each_host(url: URL) -> URL:
    """To libpq, a single port is that of every host."""
    hosts, port = url.query.get("host"), url.query.get("port")
    if isinstance(hosts, str) and isinstance(port, str) and "," not in port:
        return url.update_query_dict({"port": ",".join([port] * len(hosts.split(",")))})
    return url


def _with_ssl_mode(url: URL, name: str) -> URL:
    query = {
        key.replace("-", "_") if key.startswith("ssl-") else key: value
        for key, value in url.query.items()
    }
    implied = "VERIFY_CA" if url.query.keys() & {"ssl-ca", "ssl-capath"} else None
    if not (mode := str(query.pop("ssl_mode", implied or "")).upper()):
        return url.set(query=query)
    if mode not in _SSL_MODES:
        raise ConfigError(
            f"The database URL of {name} has an unknown ssl-mode. "
            f"Choose from {', '.join(_SSL_MODES)}."
        )
    if not mode.startswith("VERIFY"):
        query = {key: value for key, value in query.items() if key not in _AUTHORITIES}
    elif not _AUTHORITIES & query.keys():  # PyMySQL would then verify nothing
        raise ConfigError(
            f"The database URL of {name} has ssl-mode={mode}, but names no certificate "
            "authority. Add &ssl-ca=FILE."
        )
    return url.set(query=query | _SSL_MODES[mode])
