"""Configs that the tests of the books share."""

import sqlite3
from contextlib import closing


def to_http(endpoint, processor="", destination=""):
    return f"""
[processors.people]
source = "hr"
id = "id"
to = ["crm"]
{processor}

[destinations.crm]
type = "http"
url = "{endpoint.url}"
{destination}
"""


def to_table(processor="", key='"id"', destination=""):
    return f"""
[processors.people]
source = "hr"
id = "id"
delete_when = "gone"
to = ["warehouse"]
{processor}

[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = {key}
{destination}
"""


def warehouse(rig, statement="SELECT id, name FROM people ORDER BY id"):
    with closing(sqlite3.connect(rig.folder / "warehouse.db")) as database, database:
        return database.execute(statement).fetchall()


def sent(endpoint, field="n"):
    return [request.json.get(field) for request in endpoint.requests]
