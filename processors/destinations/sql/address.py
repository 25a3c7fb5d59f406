"""Tells which table a destination writes to, from its settings alone."""

from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import URL

from forebay.errors import ConfigError
from forebay.exact_json import digest
from forebay.pools import parse_url
from processors.destinations.sql.names import fold
from processors.destinations.sql.settings import SqlSettings

_PORTS = {"postgresql": 5432, "mysql": 3306}


class Address(NamedTuple):
    """Each part is a digest, since a URL is a secret, or None if it is not known."""

    relation: str | None  # the table's name and its key
    database: str | None
    server: str | None

    def is_same_table(self, other: "Address") -> bool:
        """As far as is known. A table on another server is taken to have moved there."""
        pairs = zip(self[:2], other[:2], strict=True)
        return all(mine == theirs or None in (mine, theirs) for mine, theirs in pairs)


def address_of(settings: SqlSettings, folder: Path) -> Address:
    table = settings.table.lower().removeprefix("public.").removeprefix("main.")
    relation = digest([table, [fold(column) for column in settings.key]])
    try:
        url = parse_url(settings.url.reveal(), "")
    except ConfigError:  # a dry run, or a destination that is not active, needs no secret
        return Address(relation, None, None)
    return Address(relation, *map(digest, _database_and_server(url, folder)))


def _database_and_server(url: URL, folder: Path) -> tuple[object, object]:
    kind = url.get_backend_name().replace("mariadb", "mysql")
    if kind == "sqlite":
        file = (folder / Path(url.database or "").expanduser()).resolve()
        return [kind, file.name], str(file.parent)
    # PostgreSQL's options can set the schema, and its database defaults to the user's name.
    return [kind, url.database or url.username, url.query.get("options")], _servers(url, kind)


def _servers(url: URL, kind: str) -> str:
    """Several hosts are one server with its standbys, in whatever order they are listed."""

    def listed(key: str) -> list[str]:
        return ",".join(url.normalized_query.get(key, ())).split(",")

    hosts = [url.host] if url.host else listed("host" if "host" in url.query else "unix_socket")
    ports = [str(url.port)] if url.port else listed("port")
    servers = set()
    for host, port in zip(hosts, cycle(ports)):
        if host.count(":") == 1:  # SQLAlchemy's ?host=one:5432&host=other:5433
            host, port = host.split(":")
        host = "localhost" if host in ("", "127.0.0.1", "::1") else host.lower()
        servers.add(f"{host}:{port or _PORTS.get(kind)}")
    return ",".join(sorted(servers))
