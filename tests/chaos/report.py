"""A run's figures and violations, as text."""

from collections import Counter


def report(faults, verdict):
    relays = sorted(faults)
    total = sum(faults.values(), Counter())
    lines = [f"{'faults':<28}" + "".join(f"{relay:>10}" for relay in relays)]
    for fault in sorted(total):
        counts = "".join(f"{faults[relay][fault]:>10}" for relay in relays)
        lines.append(f"  {fault.replace('_', ' '):<26}{counts}")
    lines += [f"  {'all':<26}" + "".join(f"{faults[relay].total():>10}" for relay in relays), ""]
    for name, count in sorted(verdict.figures.items(), key=lambda item: (":" in item[0], item[0])):
        if count:
            lines.append(f"{count:>12,}  {name}")
    lines += ["", *violations(verdict)]
    outcome = f"{verdict.violations.total():,} violations" if verdict.violations else "no violation"
    lines.append(f"{verdict.figures['events']:,} events through {total.total()} faults: {outcome}")
    return "\n".join(lines)


def violations(verdict):
    for kind, count in verdict.violations.items():
        yield f"{kind}: {count:,}"
        yield from (f"    {example}" for example in verdict.examples[kind])
