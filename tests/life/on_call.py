"""The operator, who does what `laneway status` names and nothing else.

Given the choice, the operator repairs. `accept` only follows publishing a type's records again, and the
oracle makes no allowance for it.
"""

import json
import re
import shlex
import time

from tests.life.processes import PATIENCE_SECONDS, Violation

#: Between two looks at the status, each of which costs a process.
LOOK_SECONDS = 1.0
LASTING = re.compile(r"it lasts until|do that")
SEND_AGAIN = re.compile(r"again, then run `laneway accept")
#: Whatever else a status says may only follow from the need for one of these.
FIRST = ("adopt", "init")
JOBS = ("verify", "backfill")


def named(text):
    """Without those that only look."""
    commands = [tuple(shlex.split(each)) for each in re.findall(r"`laneway ([^`]+)`", text or "")]
    return [command for command in commands if command[0] != "verify" or "--repair" in command]


def advice(status):
    """The steps that a status asks for: commands, and the application's `publish` and `forgotten`."""
    texts = list(status["errors"].values())
    texts += [dirty["error"] for dirty in (status.get("outbox") or {}).get("dirty", {}).values()]
    steps = []
    for target in status.get("targets", {}).values():
        texts.append(target["reason"])
        for doubt in target.get("doubts") or ():
            if not doubt["needs_operator"]:
                continue
            text = f"{doubt['detail']}; {doubt['remedy']}"
            if "laneway.forgotten" in text:
                steps.append(("forgotten",))
            elif doubt["type"] == "note" and SEND_AGAIN.search(doubt["remedy"]):
                steps += [("publish",), *(it for it in named(text) if it[0] == "accept")]
            else:  # The detail of a cause that has ended may tell what a command did.
                texts.append(text if LASTING.match(doubt["remedy"]) else doubt["remedy"])
    for text in texts:
        steps += [it for it in named(text) if it[0] in (*FIRST, "rewind", *JOBS)][:1]
    return list(dict.fromkeys(steps))


class Operator:
    def __init__(self, shop, say):
        self._shop, self._processes, self._say = shop, shop.processes, say

    def settle(self):
        """Returns the moment that `laneway wait` exits 0, so that no repair can hide an early success."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        wait, look, status, jobs, busy = self._wait(), None, None, [], set()
        look_at = time.monotonic() + LOOK_SECONDS
        while wait.code != 0:
            now = time.monotonic()
            if now > deadline:
                raise Violation("stuck", self._obstacles(wait, status))
            self._processes.supervise()
            if look and look.code is not None:
                status = json.loads(look.out) if look.out else {"errors": {"": look.text}}
                steps, look, look_at = advice(status), None, now + LOOK_SECONDS
                if first := next((it for it in FIRST if any(step[0] == it for step in steps)), None):
                    if wait.end().code == 0:  # What follows changes the fields, which `wait` did not see.
                        break
                    self._set_up(first)
                    wait = self._wait()
                else:
                    self._mend([step for step in steps if step[0] not in JOBS])
                    jobs += [self._start(step) for step in steps if step[0] in JOBS and step not in busy]
            elif not look and now > look_at:
                busy = {job.arguments for job in jobs if job.code is None}  # This look may predate their end.
                look = self._processes.spawn("status", "--json")
            if wait.code and now > wait.began + 2 * LOOK_SECONDS:
                wait = self._wait()
            time.sleep(0.02)
        if look:
            look.end()

    def _wait(self):
        return self._processes.spawn("wait", "--timeout", "30")

    def _obstacles(self, wait, status):
        wait.end()
        (self._shop.directory / "status.json").write_text(json.dumps(status, indent=2))
        return f"`laneway wait` does not succeed:\n{self._processes.run('wait', '--timeout', '2').text}"

    def _note(self, step):
        self._say(f"    operator: {' '.join(step)}")
        self._shop.figures[f"commands: {step[0]}"] += 1

    def _start(self, step):
        self._note(step)
        return self._processes.spawn(*step)

    def _set_up(self, command):
        self._note([command])
        self._shop.init(adopt=command == "adopt")
        self._processes.stop(*self._processes.halted())

    def _mend(self, steps):
        for step in steps:
            if step[0] in ("forgotten", "publish"):
                self._note(step)
                self._shop.publish_again(everything=step[0] == "publish")
            elif step[0] == "rewind":
                self._processes.stop("lanes")
        for command in [self._start(step) for step in steps if step[0] in ("accept", "rewind")]:
            command.finish()
