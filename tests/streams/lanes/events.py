from laneway.schemas.events.wire import make_event


def order(id, version, total=1, customer=1):
    data = {"customer_id": customer, "status": f"v{version}", "total": total}
    return make_event("order", {"id": id}, version, data, link_key=f"customer:{customer}")


def only(shop, target, **settings):
    """Keep one target, with these settings, and initialise."""
    shop.document["targets"] = {target: shop.document["targets"][target] | settings}
    return shop.init()


def written(shop):
    """The ids that reached the reporting table, in order."""
    return [id for (id,) in shop.report("SELECT id FROM history ORDER BY n")]


def states(shop):
    return set(shop.ledger("SELECT state, detail FROM laneway.owners"))


def paused_for(shop, text):
    return any(state == "paused" and text in detail for state, detail in states(shop))
