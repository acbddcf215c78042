"""The commands for every day: what is going on, what is wrong, and a way onto a pod."""

from podgate import codes
from podgate.cli import context
from podgate.cli.app import EVERY_DAY, app
from podgate.errors import UsageError
from podgate.report.document import Section
from podgate.report.outcome import Outcome


@app.command(name="--version", group=EVERY_DAY)
def version() -> Outcome:
    """Print podgate's version."""
    from importlib import metadata

    number = metadata.version("podgate")
    return Outcome({"version": number}, closing=[f"podgate {number}"])


@app.command(group=EVERY_DAY)
def status() -> Outcome:
    """Show what waits, runs and bills. It asks no server and no pod."""
    from podgate.cli.status import read_status

    return read_status(context.config_file())


@app.command(group=EVERY_DAY)
def doctor() -> Outcome:
    """Find what is wrong on this machine: configuration, keys, tokens, server, disk and providers."""
    from podgate.cli.doctor import examine_machine

    return examine_machine()


@app.command(group=EVERY_DAY)
def explain(code: str | None = None, /) -> Outcome:
    """Say what a finding's code means.

    Args:
        code: such as disk.low, or `disk` for all that start so (default: list all)
    """
    name = (code or "").strip("[]`. ").lower()
    if name in codes.CODES:
        return _explained(name)
    if not (family := [one for one in sorted(codes.CODES) if code is None or one.startswith(f"{name}.")]):
        raise UsageError("call.invalid", f"There is no finding code `{code}`", codes.suggestion(name))
    table = Section(columns=["Code", "Meaning"], rows=[[one, codes.CODES[one].meaning] for one in family])
    return Outcome({"codes": {one: codes.CODES[one]._asdict() for one in family}}, [table])


@app.command(group=EVERY_DAY)
def ssh(pod: str, /, *command: str) -> Outcome:
    """Open a shell on a pod, or run a command there and pass on its exit status.

    Args:
        pod: a listed, rented or local pod
        command: after --. One word is a line for the pod's shell, and several are a program and its arguments
    """
    if not command and context.options.json:
        raise UsageError("call.invalid", "--json prints one command's result", "Add `-- COMMAND`.")
    if command and not command[0].strip():
        raise UsageError("call.invalid", "The command is empty", "Check the variable that it came from.")

    from podgate.cli.shell import run_on

    with context.lab() as lab:
        return run_on(lab, lab.fleet.pod(pod), command, capture=context.options.json)


def _explained(name: str) -> Outcome:
    code = codes.CODES[name]
    lines = [f"{code.meaning}.", "", "The `fix:` line under the finding, if it has one, says what to do."]
    if code.allowable:
        lines += [f"`--allow {name}` makes it a warning for one run, on the record."]
    else:
        lines += ["`--allow` has no effect on it."]
    lines += ["It may pass by itself, so it voids no approval."] * code.passing
    family = name.partition(".")[0]
    has_kin = any(other != name and other.startswith(f"{family}.") for other in codes.CODES)
    closing = [f"`podgate explain {family}` lists the codes like it."] * has_kin
    return Outcome({"code": name, **code._asdict()}, [Section(name, lines)], closing=closing)
