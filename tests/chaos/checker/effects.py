"""What an effect owes beyond order, by the API's own record: no call twice, and true links."""


def check_calls(target, verdict):
    live, tokens, created = {}, set(), set()
    for call in target.calls:
        verdict.figures[f"{target.name}: {call.action}s"] += 1
        known = live.get(call.record)
        if call.action == "create":
            if known:
                verdict.fail("created twice", f"{target.name}: {call} came while {known} existed")
            live[call.record] = call.remote_id
            created.add(call.record)
        elif known != call.remote_id:
            verdict.fail("wrong link", f"{target.name}: {call} is not for {known}")
        elif call.action == "delete":
            del live[call.record]
        if call.token is not None and call.token in tokens:
            verdict.fail("sent twice", f"{target.name}: {call} had taken effect before")
        tokens.add(call.token)
    verdict.figures[f"{target.name}: records created"] = len(created)

    for record in live.keys() | target.links.keys():
        link, remote_id = target.links.get(record), live.get(record)
        if link == remote_id:
            verdict.figures[f"{target.name}: records linked"] += 1
        else:
            verdict.fail("wrong link", f"{target.name}: record {record} is {remote_id}, and linked to {link}")
