"""`forebay check`: tries each secret, connection and pool, and sends nothing."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy.exc import DBAPIError

from capture.server import check_tls
from forebay.errors import ConfigError, DataError, ForebayError
from forebay.keyring import NO_KEY
from forebay.pools import PoolSettings
from forebay.secrets import scrub
from operations.config import Config
from operations.config.loading import POOL_FILE
from operations.config.oidc import OidcSettings
from operations.maintenance.sealing import SEALED, is_sealed
from operations.migrations import migrate
from operations.services.store.names import likely_renames
from operations.stores import open_store, spool_of, store_for_grants, store_of
from processors.destinations.base import Delivery, Sink
from processors.destinations.sql import as_table
from processors.destinations.sql.table_set import check_deletes
from processors.http.apis import Api
from processors.jobs.id_rules import IdRules


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def check(config: Config) -> Iterator[Finding]:
    plan = config.plan
    checks: dict[str, Callable[[], str]] = {
        "receiver": partial(_receiver, config),
        "store, capture pool": partial(_store, config, plan.pools.for_capture()),
        "store, processors pool": partial(_store, config, plan.pools.for_processors()),
    }
    if oidc := config.settings.console.oidc:
        checks["sign-in provider"] = partial(_provider, oidc)
    checks |= {f"source {name}": partial(_source, config, name) for name in plan.sources}
    checks |= {f"processor {name}": partial(_processor, config, name) for name in plan.processors}
    checks |= {f"pull {name}": partial(_pull, config, name) for name in plan.pulls}
    checks |= {f"lookup {name}": partial(plan.check_lookup, name) for name in plan.lookups}
    for name, api in plan.apis.items():
        checks[f"API {name}"] = partial(_connection, config, partial(Api, name, api))
    for name, destination in plan.destinations.items():
        opened = partial(_connection, config, partial(plan.open, name))
        checks[f"destination {name}"] = opened if destination.active else lambda: "not active"
    for subject, run in checks.items():
        try:
            yield Finding(subject, True, scrub(run()))
        except ForebayError as error:
            yield Finding(subject, False, scrub(str(error)))
    yield from _alerts(config)
    with suppress(ForebayError), open_store(config) as store, store.read() as transaction:
        if is_sealed(transaction):
            yield Finding("store", False, SEALED)
        for remark in likely_renames(transaction, config):
            yield Finding("names", True, remark)
        rules = IdRules(transaction, plan.id_rules)
        for name in plan.processors:
            if why := rules.why_waiting(name):
                yield Finding(f"processor {name}", False, why)


def _alerts(config: Config) -> Iterator[Finding]:
    """Templates that were written for records would fail every alert."""
    if (name := config.settings.alerts.to) is None:
        return
    alert = Delivery("0", "alerts", "0", "check", "upsert", b'{"text":"A trial."}', "dead.firing")
    try:
        with suppress(ConfigError):  # the destination's own finding has said so
            config.plan.destinations[name].fill_templates(name, alert)
    except DataError as error:
        problem = (
            f"An alert's only field is `text`, so {name} cannot take one. Give alerts a "
            f"destination of their own. It fails with: {error}"
        )
        yield Finding("alerts", False, scrub(problem))


def _receiver(config: Config) -> str:
    settings = config.settings.receiver
    check_tls(settings)
    if settings.spool:
        with closing(spool_of(config)) as spool:
            spool.probe()
    spooling = "with a spool" if settings.spool else "without a spool"
    return f"{settings.public_origin() or settings.local_url}, {spooling}"


def _store(config: Config, pool: PoolSettings) -> str:
    with closing(store_of(config, pool, "check")) as store:
        migrate(store)
        with store.write(within=20) as transaction:
            if query := pool.validation_query:
                try:
                    verbatim = {"no_parameters": True}
                    transaction.connection.exec_driver_sql(query, execution_options=verbatim)
                except DBAPIError as error:
                    cause = str(error.orig).partition("\n")[0]
                    raise ConfigError(
                        f"{POOL_FILE}: the validation_query {query!r} fails: {cause}."
                    ) from None
            version = ".".join(map(str, transaction.connection.dialect.server_version_info or ()))
    keyed = "" if store.key == NO_KEY else f", encrypting with the key {store.key}"
    kind = "SQLite" if store.file else "PostgreSQL"
    return f"{kind} {version}, up to {pool.max_active} connections{keyed}"


def _provider(settings: OidcSettings) -> str:
    from operations.services.team.oidc import Provider  # its libraries are slow to load

    Provider(settings)
    return settings.issuer


def _source(config: Config, name: str) -> str:
    source = config.plan.sources[name]
    if source.draft:
        return f"{source.type}, a draft"
    source.prepare()
    for scheme in source.schemes:
        scheme.reach()
    taken = any(processor.source == name for processor in config.plan.processors.values())
    endpoint = f" at /hooks/{name}" if source.takes_requests else ""
    return f"{source.type}{endpoint}" + ("" if taken else "; with no processor, its captures wait")


def _processor(config: Config, name: str) -> str:
    with closing(config.plan.pipeline(name)) as pipeline:
        pipeline.check()
    for table in filter(None, map(as_table, pipeline.destinations.values())):
        if table.owner:  # which the destination's own check does not know
            check_deletes(table, pipeline.settings)
    return (
        f"{pipeline.settings.schedule}, to {', '.join(pipeline.settings.to) or 'its records table'}"
    )


def _pull(config: Config, name: str) -> str:
    pull = config.plan.pulls[name]
    api = Api(pull.api, config.plan.apis[pull.api])
    for url in pull.url:
        api.check_url(pull.method, url)
    return f"{pull.schedule}, {pull.kind} from {pull.api} to {pull.source}"


def _connection(config: Config, open: Callable[[], Sink | Api]) -> str:
    async def connect() -> str:
        client = open()
        with store_for_grants(config, client):
            try:
                return await client.check()
            finally:
                await client.close()

    return asyncio.run(connect())
