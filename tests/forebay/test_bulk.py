import random

from sqlalchemy import select

from processors.tables import records


def test_every_row_keeps_its_own_values_however_alike_the_rows_are(rig):
    chance = random.Random(1)
    usual = {"capture_id": "c", "position": 0, "part": 0, "anonymous": False, "data": "1" * 2000}
    odd = {"capture_id": "d", "position": 7, "part": 1, "anonymous": True, "data": None}
    for turn in range(30):
        rows = [
            usual | {"processor": str(turn), "id": f"{id:02}"}
            for id in range(chance.choice([1, 2, 40]))
        ]
        for name in chance.sample(sorted(odd), chance.randrange(3)):
            chance.choice(rows)[name] = odd[name]
        stored = select(*records.c[*rows[0]]).filter_by(processor=str(turn)).order_by("id")
        with rig.store.write() as transaction:
            transaction.insert(records, rows)
            assert [row._asdict() for row in transaction.run(stored)] == rows
