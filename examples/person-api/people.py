"""One row for each person, under their PVI, since the API's own id for a person can change."""

from forebay import Delete, Record


def sync(event, context):
    # After a merge, the survivor holds the PVIs of the others as past ones.
    past = identifiers(event, "pvi", current=False) if context.event_type == "merged" else []
    if context.fetched is None:
        # Only a "deleted" event proves that the person is gone, and not just their old link.
        gone = identifiers(event, "pvi") if context.event_type == "deleted" else []
        return [Delete(pvi) for pvi in past + gone]

    (pvi,) = identifiers(context.fetched, "pvi")
    person = context.fetched["data"]["attributes"]
    row = {
        "pvi": pvi,
        "net_id": next(iter(identifiers(context.fetched, "netId")), None),
        "name": f"{person['firstName']} {person['lastName']}",
        "email": person["emailAddress"],
    }
    return [Record(pvi, row), *(Delete(old) for old in past if old != pvi)]


def identifiers(document, name, current=True):
    found = [item["attributes"] for item in document["included"] if item["type"] == "identifiers"]
    return sorted(
        {one["value"] for one in found if (one["name"], one["current"]) == (name, current)}
    )
