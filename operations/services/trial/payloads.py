"""What a trial shows for each destination, where routing would do more than pass it on."""

from forebay.errors import DataError
from forebay.exact_json import Json, dumps, encode, loads
from processors.destinations.base import Delivery, Destination
from processors.destinations.http import HttpDestination
from processors.destinations.sql import SqlDestination, as_table, row_keys
from processors.destinations.sql.statement import Statement
from processors.pipeline.row_versions import with_version
from processors.plan import Plan
from processors.results import Output, Result
from processors.settings import ProcessorSettings


def describe_payloads(plan: Plan, processor: ProcessorSettings, result: Result) -> None:
    """What would be a dead letter, such as an output without its table's key, fails here too."""
    for output in result.outputs:
        for name, payload in output.payloads.items():
            to = plan.destinations[name]
            try:
                if output.deletes_at(name):
                    output.payloads[name] = _describe_delete(to, output, name)
                elif isinstance(to, SqlDestination) and not isinstance(payload, DataError):
                    output.payloads[name] = _row(to, processor, payload, result)
                elif isinstance(to, HttpDestination) and not isinstance(payload, DataError):
                    output.payloads[name] = _body(to, name, output, result)
            except DataError as error:
                output.payloads[name] = error


def _row(to: SqlDestination, processor: ProcessorSettings, payload: Json, result: Result) -> Json:
    if to.statement:
        Statement(to.statement).fields_in(payload)
    else:
        row_keys.of(to, payload)
    if to.version_column:
        return with_version(to, processor, payload, result.version)
    return payload


def _body(to: HttpDestination, name: str, output: Output, result: Result) -> Json:
    """As the text that is sent, where that is a form, XML or a template."""
    payload = output.payloads[name]
    if not (write := to.writer(name)):
        return payload
    body = encode([payload] if to.batch else payload)
    delivery = Delivery("", "", "CAPTURE_ID", output.id, "upsert", body, result.event_type)
    return write(loads(body), delivery)


def _describe_delete(to: Destination, output: Output, name: str) -> str:
    """Where a delete goes depends on what its id did before, which a trial does not know."""
    if isinstance(to, SqlDestination):
        to.check_deletes()
    filtered = name in output.filtered_by
    if not (table := as_table(to)):
        return "delete, only if this id has been sent there" if filtered else "delete"
    verb = "mark as deleted" if table.is_soft else "delete"
    if filtered:
        return f"{verb}, only if this id has written a row there"
    own = f"{verb} the row that this id has written"
    try:
        key = row_keys.of_delete(table, output.id, output.payloads[name])
    except DataError:
        if name in output.unmatched:
            return own
        return f"{own}, or else a dead letter, since it has no value for {', '.join(table.key)}"
    return f"{own}, or else the row {dumps(row_keys.fields_of(table, key))}"
