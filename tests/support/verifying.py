"""A rig's table `t`, and verifying it."""

from contextlib import nullcontext

from operations.services import verification


def to_table(url, more=""):
    return (
        '[processors.people]\nsource = "hr"\nid = "id"\ndelete_when = "gone"\nto = "out"\n'
        f'[destinations.out]\ntype = "sql"\nurl = "{url}"\ntable = "t"\nkey = "id"\n{more}\n'
    )


def verify(rig, **options):
    def progress(label, total):
        return nullcontext(lambda count: None)

    return verification.verify(rig.config, rig.store, "out", progress, **options)


def counts(report):
    return {name: value for name, value in vars(report).items() if value and type(value) is int}
