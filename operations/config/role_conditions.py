"""Compiles a role's condition, in which contains() must not find "admins" in "ex-admins".

Some providers send a person's only group as a text, and contains() looks inside a text.
"""

from processors.expressions import Expression, compile_condition
from processors.expressions.jmes import Closures
from processors.expressions.jmes_syntax import Tree, parse
from processors.expressions.scope import holds


class _WholeValues(Closures):
    """Its contains() takes a text as a list of one."""

    def function_expression(self, name: str, *trees: Tree) -> Expression:
        if name == "contains":
            listed = {"type": "function_expression", "value": "to_array", "children": trees[:1]}
            trees = (listed, *trees[1:])
        return super().function_expression(name, *trees)


def compile_role(text: str, *, xml: bool = False) -> Expression:
    """It must hold both ways, so that `!contains(name, '#EXT#')` still keeps a guest out."""
    usual = compile_condition(text, xml=xml)
    if "contains" not in text:
        return usual
    tree, literals = parse(text.strip())
    whole = _WholeValues(text, literals, holds).compile(tree)
    return lambda claims, scope: usual(claims, scope) and holds(whole(claims, scope))
