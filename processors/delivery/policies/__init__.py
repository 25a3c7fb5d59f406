"""The two ways to treat deliveries that share a key. Each destination type declares its own.

How outputs are queued under each is in `processors.jobs.routing`.
"""

from collections.abc import Iterable, Mapping

from forebay.database import Transaction
from processors.delivery.outbox import Outbox
from processors.delivery.policies.base import Policy
from processors.delivery.policies.events import EventPolicy
from processors.delivery.policies.state import StatePolicy
from processors.destinations.base import Destination, PolicyName
from processors.state.targets import lock_targets

_POLICIES: dict[PolicyName, type[Policy]] = {"events": EventPolicy, "state": StatePolicy}


def policy_of(settings: Destination) -> Policy:
    return _POLICIES[settings.policy](settings)


def open_outboxes(
    transaction: Transaction, to: Mapping[str, Destination], more_targets: Iterable[str] = ()
) -> list[Outbox]:
    """Locks these destinations and then their targets, and has each follow its settings."""
    outboxes = [Outbox.lock(transaction, name) for name in sorted(to)]
    ids = {outbox.destination.target for outbox in outboxes if outbox.destination.target}
    ids.update(more_targets)
    addresses = lock_targets(transaction, ids) if ids else {}
    for outbox in outboxes:
        policy_of(to[outbox.name]).adopt(outbox, addresses.get(outbox.destination.target or ""))
    return outboxes


def open_outbox(transaction: Transaction, name: str, settings: Destination) -> Outbox:
    return open_outboxes(transaction, {name: settings})[0]
