"""The fields that each pull's list is known to have, as one processor reads its items.

Many APIs leave out a field that is empty, so one page says little of what its list can hold. Only
digests are kept, since a name may be a value.
"""

from collections.abc import Collection, Mapping
from itertools import islice

from sqlalchemy import bindparam, select

from forebay import exact_json
from forebay.database import Transaction
from processors.destinations.sql.names import name_digest
from processors.state.merging import MOST_LAYERS
from processors.tables import processors

_STORED = select(processors.c.listed_fields).where(processors.c.name == bindparam("name"))


def learn_listed_fields(
    transaction: Transaction, processor: str, seen: Mapping[str, Collection[str]]
) -> dict[str, set[str]]:
    """Adds these names, by pull, and returns all the digests of each. The processor is locked."""
    text = transaction.run(_STORED, name=processor).scalar_one()
    stored: dict[str, list[str]] = exact_json.loads(text or "{}")
    known = {}
    for pull, names in seen.items():
        kept = stored.setdefault(pull, [])
        known[pull] = {*kept, *map(name_digest, names)}
        kept += islice(sorted(known[pull].difference(kept)), MOST_LAYERS - len(kept))
    if (learnt := exact_json.dumps(stored)) != text:
        transaction.update(processors, [{"name": processor, "listed_fields": learnt}])
    return known
