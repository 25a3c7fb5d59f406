"""How much one body may hold."""

from forebay.errors import DataError

DEEPEST = 200
MOST_RECORDS = 100_000


def too_deep() -> DataError:
    return DataError(f"The body is nested deeper than the limit of {DEEPEST} levels.")


def too_many() -> DataError:
    return DataError(
        f"The body has more than the limit of {MOST_RECORDS:,} records. Send smaller batches."
    )
