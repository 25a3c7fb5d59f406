"""What is made of the replies to deliveries, beyond each attempt's own outcome."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Raw

from capture.messages import Capture
from capture.tables import captures, stored_rows
from forebay import exact_json
from forebay.clock import Ids
from forebay.database import Transaction
from forebay.private import has_values, without_values
from processors.delivery.attempts import Claim
from processors.delivery.outbox import Outbox
from processors.state.erased import Erased, with_erasures
from processors.tables import answered

_PAGE = (
    "It answered with a web page, where it has answered with JSON. If that means success, say so "
    "with `success`. "
)
_ids = Ids()


def doubt_pages(outbox: Outbox, ended: Sequence[Claim]) -> None:
    """From an API that answers with JSON, a web page is a proxy's or a notice of maintenance."""
    for claim in ended:
        attempt, answers = claim.attempt, outbox.destination.answers
        if attempt.form and not answers:
            outbox.record_answers(attempt.form)
        elif (attempt.form, answers) == ("page", "json"):
            detail = _PAGE + attempt.detail
            claim.attempt = replace(attempt, outcome="failed", detail=detail, down=True, form=None)


def withhold_erased(transaction: Transaction, ended: Sequence[Claim]) -> None:
    """An API may answer the delete of a forgotten id with all that it had."""
    deletes = [claim for claim in ended if claim.row.action == "delete"]
    answers = set()  # by identity, since a batch shares one attempt
    for processor in with_erasures(transaction, {claim.row.processor for claim in deletes}):
        its = [claim for claim in deletes if claim.row.processor == processor]
        erased = Erased(transaction, processor).find(claim.row.record_id for claim in its)
        answers |= {id(claim.attempt) for claim in its if claim.row.record_id in erased}
    for claim in [claim for claim in ended if id(claim.attempt) in answers]:
        if (attempt := claim.attempt).reply or has_values(attempt.detail):
            claim.attempt = replace(attempt, detail=without_values(attempt.detail), reply=None)


def capture_replies(transaction: Transaction, source: str, ended: Sequence[Claim]) -> None:
    """In the transaction that records the deliveries, so that each has exactly one."""
    delivered = [claim for claim in ended if claim.attempt.outcome == "delivered"]
    made = [_as_capture(transaction, claim, source) for claim in delivered]
    transaction.load(captures, stored_rows(made))
    links = (
        (reply.id, claim.row.processor, claim.row.record_id, claim.row.capture_id)
        for reply, claim in zip(made, delivered, strict=True)
    )
    transaction.load(answered, links)


def _as_capture(transaction: Transaction, claim: Claim, source: str) -> Capture:
    delivery, attempt, now = claim.delivery, claim.attempt, transaction.now
    body = {
        "id": delivery.record_id,
        "sent": None if delivery.action == "raw" else Raw(delivery.body),
        "status": attempt.status,
        "reply": Raw(attempt.reply or b"null"),
    }
    sender = claim.row.destination
    url, headers = f"destinations/{sender}", {"content-type": "application/json"}
    return Capture(
        "REPLY", url, headers, exact_json.encode(body), sender, now, _ids.new(now), source
    )
