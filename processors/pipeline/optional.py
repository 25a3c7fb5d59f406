"""Evaluates an expression that need not suit every record."""

from forebay.errors import DataError
from forebay.exact_json import Json
from processors.expressions import Expression, Scope


def by_default(expression: Expression, event: Json, scope: Scope) -> Json:
    """One of a sender's defaults, which suit most of its bodies but not all."""
    if event is not scope.document:
        return or_none(expression, event, scope)
    known, key = scope.origin.defaults, (expression, id(event))
    if key not in known:
        known[key] = or_none(expression, event, scope)
    return known[key]


def or_none(expression: Expression, node: Json, scope: Scope) -> Json:
    try:
        return expression(node, scope)
    except DataError:
        return None
