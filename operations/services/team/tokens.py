"""Named tokens, each with a role. The store keeps only their digests."""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import delete, select

from forebay.clock import instant
from forebay.database import Store
from forebay.errors import ConfigError, ForebayError, suggest
from operations.action_log import recorded
from operations.config.settings import check_name
from operations.locks import take_turn
from operations.roles import Role
from operations.tables import tokens

PREFIX = "forebay_"  # which lets a person, or a scanner of repositories, tell what it is
COLUMNS = ("name", "role", "created_at")


@dataclass(frozen=True)
class Holder:
    name: str
    role: Role


OWNER = Holder("console.token", Role.admin)


def digest_of(token: str) -> str:
    """A token is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def add(store: Store, name: str, role: Role) -> str:
    """Returns the token, which cannot be had again."""
    try:
        check_name(name)
    except ValueError as error:
        raise ConfigError(f"{name!r} cannot be a token's name: {error}.") from None
    token = PREFIX + secrets.token_hex(32)
    with recorded("tokens add", name, role), store.write() as transaction:
        take_turn(transaction, "tokens")
        if name == OWNER.name or transaction.run(select(tokens).filter_by(name=name)).first():
            raise ForebayError(f"There is a token called {name} already. Choose another name.")
        row = {"name": name, "role": role.value, "digest": digest_of(token)}
        transaction.insert(tokens, [row | {"created_at": transaction.now}])
    return token


def listing(store: Store) -> list[dict[str, str]]:
    with store.read() as transaction:
        rows = transaction.run(select(*tokens.c[COLUMNS]).order_by("name")).all()
    return [row._asdict() | {"created_at": instant(row.created_at)} for row in rows]


def remove(store: Store, name: str) -> None:
    """Its sessions end with it, since every request looks its token up."""
    if name == OWNER.name:
        raise ForebayError("To replace that token, delete the file console.token in store.folder.")
    names = [row["name"] for row in listing(store)]
    if name not in names:  # it is not quoted, since it may be the token itself
        raise ForebayError(f"No token has that name. {suggest(name, names)}")
    with recorded("tokens remove", name), store.write() as transaction:
        transaction.run(delete(tokens).filter_by(name=name))


def holder_of(store: Store, digest: str) -> Holder | None:
    with store.read(within=5) as transaction:
        row = transaction.run(select(tokens).filter_by(digest=digest)).first()
    return Holder(row.name, Role(row.role)) if row else None
