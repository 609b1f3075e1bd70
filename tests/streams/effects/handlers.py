"""A user's functions."""

from decimal import Decimal

from laneway.sinks import Reject, Reply

seen, written = [], []


def create(intent):
    seen.append(intent)
    match intent.event.data.get("do"):
        case "raise":
            raise OSError(f"broke on {intent.event.data['secret']}")
        case "reject":
            raise Reject("no", code="no")
        case "forget":
            return None
    return Reply(f"r{intent.event.key['id']}", {"price": Decimal("0.10")})


async def create_async(intent):
    return create(intent)


def find(intent):
    return 99 if intent.event.key["id"] == 2 else None


def stamp(result):
    written.append(result)
    with result.connection.transaction():
        result.connection.execute(
            "UPDATE contacts SET touched = touched + 1 WHERE id = %s", [result.key["id"]]
        )
