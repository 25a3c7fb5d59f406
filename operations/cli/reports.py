"""The status, a trace and a trial, laid out for a terminal."""

from typing import TYPE_CHECKING, Any

from forebay import exact_json
from forebay.errors import DataError, cause
from forebay.exact_json import Json
from operations.cli.output import TABLE_ROWS, say, table
from operations.wording import counted, verdict
from processors.results import Result

if TYPE_CHECKING:
    from operations.services.trial import Trial

_SHOWN_BODY = 2000
_SHOWN_FIELDS = 7


def record_row(id: str | None, data: Json) -> dict[str, Any]:
    """A record as a table's row, with its first fields as columns."""
    if not isinstance(data, dict):
        return {"id": id, "data": data}
    fields = [
        ("data.id" if name == "id" else name, value)
        for name, value in data.items()
        if name != "id" or exact_json.as_key(value) != id
    ]
    more = {"…": f"{len(fields) - _SHOWN_FIELDS} more"} if len(fields) > _SHOWN_FIELDS else {}
    return {"id": id} | dict(fields[:_SHOWN_FIELDS]) | more


def print_status(status: dict[str, Any]) -> None:
    totals = [f"{status[name]:,} {name}" for name in ("waiting", "dead", "spooled")]
    say(", ".join([counted(status["captures"], "capture"), *totals]), "bold")
    for one in status["attention"]:
        say(f"! {one['text']}", "red" if one["severity"] == "error" else "yellow")
    if not status["attention"]:
        say("Nothing needs attention.", "green")
    for remark in status["remarks"]:
        say(remark, "yellow")
    for kind, columns in {
        "source": ("type", "captures", "waiting", "last_received"),
        "processor": ("schedule", "waiting", "dead", "last_run", "next_run"),
        "destination": ("type", "state", "delivered", "waiting", "dead"),
    }.items():
        section = status[f"{kind}s"]
        if section:
            say()
            table(
                [
                    {kind: name} | {c: _short(one[c]) for c in columns}
                    for name, one in section.items()
                ]
            )
        for name, one in section.items():
            for remark in _remarks(one):
                say(f"  {name}: {remark}", "yellow")
    _print_pulls(status["pulls"])
    _print_processes(status["processes"])


def _print_pulls(pulls: dict[str, dict[str, Any]]) -> None:
    if not pulls:
        return
    say()
    columns = ("state", "pages", "items", "deleted", "last_run", "next_run", "schedule")
    table([{"pull": name} | {c: _short(one[c]) for c in columns} for name, one in pulls.items()])
    for name, one in pulls.items():
        if cursor := one["cursor"]:
            say(f"  {name}: goes on at page {cursor['page']:,} {cursor['query']}".rstrip(), "dim")


def _print_processes(processes: list[dict[str, Any]]) -> None:
    say()
    if not processes:
        say("No process is running. `forebay up` starts them.", "dim")
        return
    columns = ("host", "pid", "started", "metrics")
    table([{"process": one["role"]} | {c: _short(one[c]) for c in columns} for one in processes])


def _short(value: Any) -> Any:
    return f"{value[:19]}Z" if isinstance(value, str) and value.endswith("Z") else value


def _remarks(one: dict[str, Any]) -> list[str]:
    reason = one["reason"] or ""
    remarks = [f"{one['waiting']:,} waiting. {reason}"] if reason else []
    remarks += [
        cause(one[key])
        for key in ("pause_reason", "error", "note")
        if one.get(key) and cause(one[key]) not in " ".join(reason.split())
    ]
    if ties := one.get("ties"):
        remarks.append(
            f"{counted(ties, 'output')} differed from another with the same version, so arrival "
            "decided. A finer `version`, or a list, tells them apart."
        )
    if last := one.get("verification"):
        remarks.append(f"verify at {_short(last['at'])}: {verdict(last)}")
    if one.get("draft"):
        remarks.append("a draft, which takes no traffic")
    if len(one.get("secrets", ())) > 1:
        for label, use in one["secrets"].items():
            verified = counted(use["captures"], "recent capture")
            remarks.append(f"secret {label} verified {verified}, last at {use['last_used']}")
    return remarks


def print_trace(trace: dict[str, Any]) -> None:
    say(f"Capture {trace['id']} from {trace['source']}", "bold")
    verified = f", verified with {trace['secret']}" if trace["secret"] else ""
    if page := trace["page"]:
        origin = f"the file {page['file']}" if page["file"] else "`forebay forget`"
        origin = f"the pull {page['pull']}" if page["pull"] else origin
        say(f"A page of {page['kind']} from {origin}, as of {trace['received_at']}")
        say(f"\n{trace['body'][:_SHOWN_BODY]}")
    else:
        say(f"Received {trace['received_at']} from {trace['client']}{verified}\n")
        _print_request(trace)
    if trace["withheld"]:
        say(trace["withheld"], "yellow")
    if len(trace["body"]) > _SHOWN_BODY:
        say(f"… {trace['bytes']:,} bytes in all. See them with --raw.", "dim")
    if not trace["processors"]:
        say("\nNo processor has taken it yet.", "yellow")
    for name, job in trace["processors"].items():
        say(f"\nProcessor {name}: {job['state']}", "bold")
        for record in job["records"]:
            _print_record(record)
        for reply in job["replies"]:
            whose = "" if reply["position"] is None else f" for record #{reply['position'] + 1}"
            say(f"  Kept reply{whose}: {reply['status']} {reply['body'][:_SHOWN_BODY]}", "dim")
        if job["earlier_deliveries"]:
            say("  From before it was reprocessed:", "dim")
            for delivery in job["earlier_deliveries"]:
                _print_delivery(delivery)


def print_rejection(rejection: dict[str, Any]) -> None:
    say(f"Rejected request {rejection['id']} to {rejection['source']}", "bold")
    say(f"Received {rejection['received_at']} from {rejection['client']}")
    say(f"{rejection['reason']}\n", "red")
    _print_request(rejection)


def _print_request(request: dict[str, Any]) -> None:
    say(f"{request['method']} {request['url']}")
    for name, value in request["headers"].items():
        say(f"{name}: {value}", "dim")
    body = "Its body was not kept." if request["body"] is None else request["body"]
    say(f"\n{body[:_SHOWN_BODY].rstrip()}")


def _print_record(record: dict[str, Any]) -> None:
    number = f"#{record['position'] + 1}"
    which = "the body" if record["position"] < 0 else f"record {record['id'] or number}"
    letter = (
        f" (dead letter {record['dead_letter']})"
        if record["outcome"] == "dead" and record["dead_letter"]
        else ""
    )
    say(f"  {which}: {record['outcome']}{letter}")
    if record["version"]:
        say(f"    Version {record['version']}", "dim")
    for line in (record["error"] or "").splitlines():
        say(f"    {line}", "red")
    if record["data"] is not None:
        say(f"    {exact_json.dumps(record['data'])[:_SHOWN_BODY]}", "dim")
    for delivery in record["deliveries"]:
        _print_delivery(delivery)


def _print_delivery(delivery: dict[str, Any]) -> None:
    again = f", next attempt {delivery['next_attempt']}" if delivery["next_attempt"] else ""
    which = f"{delivery['action']} {delivery['id']}"
    before = ", but delivered before it was reprocessed" * delivery["delivered_before"]
    say(f"    → {delivery['destination']}: {delivery['state']}{before}{again} ({which})")
    if delivery["payload"] is not None:
        say(f"      {exact_json.dumps(delivery['payload'])[:_SHOWN_BODY]}", "dim")
    if delivery["outranked"]:
        say(f"      Outranked by newer outputs: {', '.join(delivery['outranked'])}", "yellow")
    if delivery["idempotency_key"]:
        say(f"      Idempotency key {delivery['idempotency_key']}", "dim")
    for attempt in delivery["attempts"]:
        took = attempt["seconds"] is not None and f"in {attempt['seconds'] * 1000:.0f} ms"
        parts = (attempt["at"], attempt["outcome"], attempt["status"], took, attempt["detail"])
        say("      " + " ".join(str(part) for part in parts if part))
    if delivery["error"] and not delivery["attempts"]:
        say(f"      {delivery['error']}", "red")


def print_trial(trial: "Trial") -> None:
    say(f"Verdict:  {trial.verdict}", "green" if trial.accepted else "red")
    say(f"Response: {trial.reply.status} {trial.reply.body.decode(errors='replace')}")
    for name, results in trial.results.items():
        title = f"Processor {name}: {counted(len(results), 'record')}"
        if rows := [row for result in results[:TABLE_ROWS] for row in _trial_rows(result)]:
            table(rows, title)
        else:
            say(f"\n{title}", "bold")
        for result in results[:TABLE_ROWS]:
            if result.error:
                say(f"  #{max(result.position, 0) + 1}: {result.error}", "red")
            for output in result.outputs:
                for destination, payload in output.payloads.items():
                    failed = isinstance(payload, DataError)
                    shown = payload if failed or output.deleted else exact_json.as_text(payload)
                    say(f"  {output.id} → {destination}: {shown}", "red" if failed else "")
        for line in trial.null_fields[name]:
            say(f"  The map's field {line}.", "yellow")
        if name in trial.raw_xml:
            say(
                "  Each XML element is a list, since any may repeat. For plain values, add a map, "
                "or a schema such as `forebay schema FILE --records PATH` infers.",
                "yellow",
            )


def _trial_rows(result: Result) -> list[dict[str, Any]]:
    head = {"#": max(result.position, 0) + 1}
    rows = [
        head | {"outcome": "delete" if out.deleted else "ok"} | record_row(out.id, out.data)
        for out in result.outputs
    ]
    outcome = "failed" if result.outcome == "retry" else result.outcome
    return rows or [head | {"outcome": outcome, "id": result.id}]
