"""The configuration changes, and the workers are restarted with it."""

from tests.life.oracle import FILTERS
from tests.life.processes import ROLES

FIELDS = [None, {"n": "n"}, {"amount": "n", "body": "body"}]


def _another(choices, present, random):
    return random.choice([each for each in choices if each != present])


def _restart(shop):
    shop.save()
    shop.processes.stop("lanes")


def change_where(shop, source, random):
    target = random.choice(["view", "view", "items", "readings", "notes"])
    copy = shop.copies[target]
    copy.where = _another(FILTERS, copy.where, random)
    _restart(shop)
    return f"{target}: {copy.where}"


def change_fields(shop, source, random):
    copy = shop.copies["view"]
    copy.fields = _another(FIELDS, copy.fields, random)
    _restart(shop)
    return f"view: {copy.fields}"


def new_target(shop, source, random):
    """It takes the place of the last new one."""
    shop.copies = {name: copy for name, copy in shop.copies.items() if not name.startswith("new")}
    name, type = f"new{random.randrange(10**6)}", random.choice(["item", "reading", "order", "note"])
    in_postgres = type != "order" and random.random() < 0.5
    shop.copies[name] = shop.table(name, type) if in_postgres else shop.cache(2, [type])
    shop.init()
    _restart(shop)
    return f"{name}: {type} in {'Postgres' if in_postgres else 'Redis'}"


def add_or_remove_type(shop, source, random):
    """The cache keeps what it had of the type, which is out of date when the type comes back."""
    had = "extra" in shop.types
    shop.types = [type for type in shop.types if type != "extra"] + ["extra"] * (not had)
    shop.copies["cache"].types = shop.types
    shop.init()
    shop.processes.stop(*ROLES)
    return "extra is removed" if had else "extra is added"
