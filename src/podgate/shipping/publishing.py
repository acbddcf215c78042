"""Publish a model on the Hub, with a card. What goes there names no row, host, path or secret."""

import fnmatch
import json
import posixpath
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel

from podgate.agent import credentials, files
from podgate.agent.exports import MODELFILE
from podgate.agent.findings import Finding, examples
from podgate.agent.messages import Pin
from podgate.archive.access import local_token, reach, scratch_folder
from podgate.errors import Blocked, UsageError, log
from podgate.evaluation.card import model_card
from podgate.evaluation.comparison import compare
from podgate.evaluation.promotion import pod_for
from podgate.evaluation.sitting import sitting_of
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan
from podgate.report.document import Section, facts
from podgate.report.outcome import Outcome, Printed
from podgate.shipping.exporting import name_of
from podgate.shipping.hosts import weights_for
from podgate.training import keeping
from podgate.training.ancestry import ancestors, weights_of
from podgate.uploader import publishing
from podgate.workspace.config import Archive
from podgate.workspace.documents import validate

CARD = "README.md"
# A model is loaded from these. A script's logs, pickles and checkpoints stay behind.
LOADED = (
    *("*.safetensors", "*.safetensors.index.json", "*.gguf", MODELFILE, "*config.json", "*.jinja"),
    *("tokenizer*", "*.model", "vocab.*", "merges.txt", "added_tokens.json", "special_tokens_map.json"),
)
# Left in the repo by another model, one of these could be loaded in this one's place.
RIVALS = (
    "*.safetensors",
    "*.safetensors.index.json",
    "*.bin",
    "config.json",
    "adapter_config.json",
    "*.jinja",
)


@dataclass(frozen=True)
class Wish:
    repo: str
    public: bool


class Inputs(BaseModel):
    """What an approval to publish covers."""

    model: str
    to: Archive
    sealed: dict[str, str]
    written: dict[str, str]
    replaces: dict[str, str]


def plan_publishing(run: RunContext, named: str, wish: Wish, shown: Plan | None) -> Plan:
    model = run.ledger.model(Inputs.model_validate(shown.inputs).model if shown else named)
    model = model if model.is_export else weights_for(run.ledger, model.id)
    to, chain = _destination(run, wish), list(ancestors(run.ledger, model))
    base, pod = chain[-1].manifest["base_model"], pod_for(run, model)
    if model.kind == "adapter" and (weights_of(run.ledger, model)[0] or not (base and base["revision"])):
        message = f"{model.id} is an adapter on a model that is not on the Hub, so nobody could load it"
        raise Blocked(
            "publish.no_base", message, f"Run `podgate export {model.id} --as merged`, and publish that."
        )
    path, licence = keeping.bring(run, model, pod), _licence(base)
    sealed = {
        name: sha256 for name, sha256 in model.files.items() if "/" not in name and _is_among(name, LOADED)
    }
    written = dict(_without_paths(run, pod, path, sealed))
    card = model_card(
        chain,
        _compared(run, model),
        {"Licence of the base": licence or "not known"},
        {"license": licence} if licence else {},
    )
    written[CARD] = f"{card}\n#### How to load it\n\n{_how_to_load(model, wish.repo)}\n"
    with reach(run, pod, {wish.repo: to}, run.id) as access:
        look = access.job(f"{scratch_folder(run, pod)}/look-{secrets.token_hex(3)}", publishing.look)
        repo = look(access.specs[wish.repo])
    names = {*sealed, *written}
    inputs = Inputs(
        model=model.id,
        to=to,
        sealed={name: sha256 for name, sha256 in sealed.items() if name not in written},
        written=written,
        replaces={name: listed for name, listed in repo["files"].items() if name in names},
    )
    if refusals := list(_refusals(inputs, repo, wish)):
        raise Blocked.by(refusals)
    told = {
        "To": f"{wish.repo}, which " + ("exists" if repo["exists"] else "is created"),
        "Who can read it": "ANYONE" if wish.public else "only those whom you let in",
        "Files": ", ".join(sorted(names)),
        "Left out": ", ".join(sorted(model.files.keys() - names)) or None,
        "REPLACES, and the repo's history keeps": ", ".join(sorted(inputs.replaces)) or None,
    }
    return Plan(
        title=f"Publish {model.id} to {wish.repo}" + ", IN PUBLIC" * wish.public,
        choices=["approve"],
        inputs=inputs.model_dump(),
        uses={pod.name: [path]},
        sections=[facts("", told), Section("The model card", list(filter(None, written[CARD].splitlines())))],
        findings=list(_warnings(model, licence)),
    )


def publish(run: RunContext, operation: Operation) -> Outcome:
    inputs = Inputs.model_validate(operation.plan.inputs)
    model, repo = run.ledger.checkpoints.get(inputs.model), str(inputs.to.repo)
    pod = pod_for(run, model)
    with reach(run, pod, {repo: inputs.to}, run.id) as access:
        job = access.job(f"{scratch_folder(run, pod)}/publish", publishing.publish)
        revision = job(access.specs[repo], keeping.bring(run, model, pod), inputs.sealed, inputs.written)
    names = sorted({*inputs.sealed, *inputs.written})
    data = {
        "model": model.id,
        "repo": repo,
        "revision": revision,
        "public": not inputs.to.private,
        "files": names,
    }
    line = f"{model.id} is in {repo}, at commit {revision}. Each of its {len(names)} files was read back."
    if not any(note.text == line for note in run.ledger.runs.notes(model.run_id)):
        run.ledger.runs.add_note(model.run_id, line, operation.decision.by)
    return Outcome(data) + Outcome.saying(line)


def _destination(run: RunContext, wish: Wish) -> Archive:
    to = validate(Archive, {"repo": wish.repo, "private": not wish.public}, "the parameters")
    if any(str(archive.repo).lower() == wish.repo.lower() for archive in run.fleet.archives.values()):
        message = f"{wish.repo} is an archive, with receipts that name your pods and paths"
        raise UsageError("call.invalid", message, "Name a repo of its own.")
    return to


def _without_paths(
    run: RunContext, pod: Pod, folder: str, sealed: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """The configurations in which a library has noted where it loaded from, with those paths cut to their last part."""
    for name in fnmatch.filter(sealed, "*config.json"):
        found = run.link(pod).remote(files.read_json)(f"{folder}/{name}")
        paths = {
            key: value for key, value in found.items() if isinstance(value, str) and value.startswith("/")
        }
        if paths:
            yield (
                name,
                json.dumps(found | {key: posixpath.basename(paths[key]) for key in paths}, indent=2) + "\n",
            )


def _refusals(inputs: Inputs, repo: publishing.Repo, wish: Wish) -> Iterator[Finding]:
    if repo["public"] and not wish.public:
        yield Finding(
            "archive.public", "error", f"{wish.repo} is PUBLIC", "Add --public, or name another repo."
        )
    if repo["exists"] and wish.public and not repo["public"]:
        message = f"{wish.repo} is private, and making it public would show all that it has ever held"
        yield Finding("publish.conflict", "error", message, "Do that in its settings, or name a new repo.")
    if rivals := [
        n for n in repo["files"] if "/" not in n and _is_among(n, RIVALS) and n not in inputs.replaces
    ]:
        message = examples(
            f"{wish.repo} has files of another model, which could be loaded in this one's place", rivals
        )
        yield Finding("publish.conflict", "error", message, "Delete them there, or name another repo.")
    for name in (name for name, text in inputs.written.items() if any(credentials.find(text))):
        yield Finding(
            "publish.conflict",
            "error",
            f"{name} would hold what looks like a credential",
            "Rename what holds it.",
        )


def _warnings(model: Checkpoint, licence: str | None) -> Iterator[Finding]:
    if not licence:
        yield Finding(
            "publish.licence",
            "warning",
            "The base model's licence is not known",
            "See that it lets you share this.",
        )
    if MODELFILE in model.files:
        message = "The Modelfile holds the system prompt that all the rows had, and their tools' definitions"
        yield Finding("publish.prompt", "warning", message, "To keep those back, publish a `gguf` export.")
    if model.is_export and model.manifest["export"]["proof"]["verdict"] != "pass":
        yield Finding("export.unproven", "warning", f"{model.id} is not proven, and its card says so")


def _licence(base: Pin | None) -> str | None:
    from huggingface_hub import HfApi

    if base and base["revision"]:
        try:
            card = (
                HfApi(token=local_token() or False)
                .model_info(base["name"], revision=base["revision"], timeout=30)
                .card_data
            )
            return str(card.license) if card and card.license else None
        except Exception as error:  # The plan then says that it is not known.
            log.info("The card of %s could not be read: %s", base["name"], type(error).__name__)
    return None


def _compared(run: RunContext, model: Checkpoint) -> Printed | None:
    trained = run.ledger.checkpoints.get(str(model.parent)) if model.is_export else model
    for evaluation in run.ledger.evaluations.of(1, candidate=trained.id):
        if evaluation.is_current:
            sitting = sitting_of(run, trained)
            return compare(run.ledger, evaluation, sitting.exam, sitting.rules).data
    return None


def _how_to_load(model: Checkpoint, repo: str) -> str:
    if model.kind == "files":
        name, (gguf, *_) = name_of(model), fnmatch.filter(model.files, "*.gguf")
        run = (
            f"ollama create {name} -f {name}/Modelfile\nollama run {name}" if MODELFILE in model.files else ""
        )
        return f"```sh\nhf download {repo} --local-dir {name}\n{run or f'llama-server -m {name}/{gguf}'}\n```"
    library, loader = (
        ("peft", "AutoPeftModelForCausalLM")
        if model.kind == "adapter"
        else ("transformers", "AutoModelForCausalLM")
    )
    return (
        f"```python\nfrom {library} import {loader}\nfrom transformers import AutoTokenizer\n\n"
        f'model = {loader}.from_pretrained("{repo}")\ntokenizer = AutoTokenizer.from_pretrained("{repo}")\n```'
    )


def _is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)
