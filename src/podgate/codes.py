"""Every finding code. `explain`, `--allow`, the gate and docs/reference.md read this table."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from podgate.agent.findings import Finding, faults
from podgate.errors import UsageError


class Code(NamedTuple):
    meaning: str
    allowable: bool = False  # `--allow` turns it into a warning, on the record.
    passing: bool = False  # It says nothing about a plan, so it voids no approval.


# A job that fails on a pod is reported under the kind of its run.
KINDS = (
    "chat",
    "clean",
    "convert",
    "eval",
    "promote",
    "publish",
    "pull",
    "recheck",
    "release",
    "rent",
    "restore",
    "retire",
    "serve",
    "sync",
    "train",
    "upload",
    "verify",
)
CODES = {
    f"{kind}.failed": Code(f"A job of `{kind}` failed. Its log says why", passing=True) for kind in KINDS
} | {
    "adapter.mismatch": Code("The adapter to start from does not fit this model or recipe"),
    "archive.cache": Code("A folder looks like a cache, and is archived unless it is discarded"),
    "archive.damaged": Code("A file in an archive is damaged, and its content is there in another copy"),
    "archive.failed": Code("A checkpoint was not archived. The training goes on"),
    "archive.incomplete": Code("Some files of a model did not reach the archive as they were sealed"),
    "archive.kept": Code("Some files stay on the pod, since no archive may take them"),
    "archive.keys": Code("This machine has no keys for a bucket, or no token for the Hub"),
    "archive.links": Code("A link points outside what is archived"),
    "archive.lost": Code("An archive no longer has a file as its receipt lists it"),
    "archive.no_room": Code("The archive may not have room for the files"),
    "archive.public": Code("The archive's repo or bucket is public, so anyone could read the files"),
    "archive.same_disk": Code("The archive is on the disk that is to be freed"),
    "archive.secrets": Code("Some of the files to archive look like secrets"),
    "archive.unchecked": Code("The files that a receipt lists could not be checked"),
    "archive.unknown": Code("podgate.yaml has no archive of that name"),
    "backup.differs": Code("A recovered workspace differs in some way from the one that was backed up"),
    "backup.failed": Code("A backup could not be made or found"),
    "backup.none": Code("podgate.yaml names no archive for the ledger's backups"),
    "backup.withheld": Code("A file holds what looks like a credential, and is left out of the backup"),
    "baseline.missing": Code("The base model has not been measured on the sealed eval rows"),
    "baseline.sufficient": Code("The base model already reaches the recipe's target"),
    "benchmark.exact": Code("The training rows hold a question from a benchmark", allowable=True),
    "benchmark.near": Code(
        "The training rows hold a prompt much like a benchmark's question", allowable=True
    ),
    "blocked_no_cuda": Code("The run needs more working GPUs than the pod has"),
    "budget.exceeded": Code("Renting or starting the pod would pass `budget` in podgate.yaml"),
    "budget.near": Code("Four fifths of the month's budget are spent"),
    "cache.off_volume": Code(
        "Hugging Face's cache, HF_HOME, is on another volume than the pod's workspace", allowable=True
    ),
    "call.invalid": Code("The command line or a flow's parameters are wrong"),
    "capture.invalid": Code("A capture, which is one recorded conversation, cannot be used", allowable=True),
    "chat.cut": Code("An answer reached its limit of tokens before its end"),
    "chat.no_rows": Code(
        "A model's rows are not on this machine, so their system prompt and tools are unknown"
    ),
    "chat.unanswered": Code("The model's template or context cannot take a turn"),
    "checkpoint.damaged": Code("A checkpoint has no list of hashes, or its files differ from that list"),
    "clean.busy": Code("Another cleaning is under way", passing=True),
    "clean.no_match": Code("A name after --discard matches no last copy, so it removes nothing"),
    "clean.only_copy": Code("The plan removes the only copy of something that --discard names"),
    "clean.stayed": Code("Something that was approved to go has changed or is needed now, and stays"),
    "clean.unknown": Code(
        "A pod, an archive or a copy could not be read. What depends on it stays", passing=True
    ),
    "command.differs": Code("The script on the pod is not the one beside the recipe", allowable=True),
    "command.loose_import": Code("A script imports files that its commit does not hold", allowable=True),
    "command.missing": Code("The recipe's script cannot be found"),
    "command.modified": Code("A script differs from its commit, or from what was approved", allowable=True),
    "command.no_output": Code("The script wrote nothing to its output folder"),
    "command.output_taken": Code("The script's output folder is not empty"),
    "command.stale_path": Code("The recipe's command names a folder that policy.stale lists", allowable=True),
    "command.takes_gpus": Code(
        "The script chooses its own GPUs, and may take those of another run", allowable=True
    ),
    "command.untracked": Code("A script is not in git", allowable=True),
    "compare.batch": Code("The compared runs differ in how many rows make a step"),
    "compare.data": Code("The compared runs were trained on different data"),
    "compare.left_out": Code("Some runs are not done, so no mean counts them"),
    "compare.libraries": Code("The compared runs had different versions of a library"),
    "compare.missing": Code("Some runs lack a measure that others of their group have"),
    "compare.same_seed": Code("Some runs repeat a seed of their group, so only the first counts"),
    "config.changed": Code("podgate.yaml has changed since it was saved on the Prefect server"),
    "config.invalid": Code(
        "A key of podgate.yaml or of a recipe is missing, or has a value that it cannot have"
    ),
    "config.missing": Code("There is no podgate.yaml in this folder or above it"),
    "config.syntax": Code("The file is not valid YAML or JSON"),
    "config.unknown_key": Code("podgate.yaml or a recipe has a key that podgate does not know"),
    "data.bad_reward": Code("A row's reward is no finite number", allowable=True),
    "data.changed": Code(
        "The data differ from the hash or the count that was recorded for them", allowable=True
    ),
    "data.contradictory": Code("One prompt has two answers, or a preference has its reverse", allowable=True),
    "data.credential": Code("A row holds a key, a token or a password", allowable=True),
    "data.cut_off": Code(
        "A row is longer than train.max_length. The recipe's data.too_long says what becomes of it"
    ),
    "data.double_start": Code("A row would begin with the model's start token twice"),
    "data.duplicates": Code("Rows have the same content", allowable=True),
    "data.empty_answer": Code("A row has nothing to train on", allowable=True),
    "data.imbalance": Code("One decision or reward is far more common than the others", allowable=True),
    "data.in_pieces": Code("Documents that are longer than max_length are trained in pieces"),
    "data.inventory_changed": Code(
        "The tool inventory is not the one that the data were made with", allowable=True
    ),
    "data.malformed": Code("A row cannot be read", allowable=True),
    "data.mixed": Code("The file mixes kinds of row"),
    "data.no_end_token": Code(
        "The chat template puts no end token after an answer, so the model would not learn to stop"
    ),
    "data.not_text": Code("A row has an image or other content that is not text", allowable=True),
    "data.pending": Code("Some rows have not been accepted in review", allowable=True),
    "data.personal": Code(
        "A row holds an email address, or a phone, card or social security number", allowable=True
    ),
    "data.same_sides": Code("A preference's chosen and rejected answers are the same", allowable=True),
    "data.template_markers": Code("A row's text holds a chat template's markers", allowable=True),
    "data.too_few": Code("There are fewer rows than the recipe asks for", allowable=True),
    "data.unencodable": Code("The chat template refuses a row, or would leave part of it out"),
    "data.unhonoured": Code(
        "A row has a key that changes what should be learned, and cannot be followed", allowable=True
    ),
    "data.unreadable": Code("The file is cut off, or is no data file"),
    "data.untokenized": Code("The rows could not be checked with the tokenizer"),
    "data.unused_key": Code("Rows have a key that is not trained", allowable=True),
    "data.validator": Code(
        "The file that describes the data, its sidecar, has a verdict other than PASS", allowable=True
    ),
    "data.wrong_kind": Code("The rows are not of the kind that the recipe's method trains on"),
    "dataset.unknown": Code("There is no such dataset, or the name fits several versions"),
    "demo.exists": Code("The demo's folder is not empty"),
    "demo.no_sshd": Code("No SSH server could be started for a practice pod"),
    "demo.stopped": Code("A step of the demo did not end as it should"),
    "dir.stale": Code("The pod has a folder that policy.stale lists. It holds no venv", allowable=True),
    "disk.low": Code("The disk has too little free space", allowable=True),
    "disk.unknown": Code("The free space could not be measured", allowable=True),
    "env.exposed": Code("Others can read .env: its mode lets them, or the pod's volume ignores file modes"),
    "env.missing": Code("A required variable or secret has no value", allowable=True),
    "env.tracked": Code("git tracks .env, so no secret is written to it"),
    "env.unknown": Code("The required variables could not be checked", allowable=True),
    "eval.cut": Code("Answers reached their limit of tokens before their end"),
    "eval.no_data": Code("The recipe has no sealed eval rows to measure on"),
    "eval.no_measure": Code("The sealed rows have no answers to compare with"),
    "eval.not_finite": Code("A model's loss on a sealed row is not finite"),
    "eval.outdated": Code("The evaluation was marked by an earlier version of the scorer"),
    "eval.skipped": Code("A model was not evaluated before its rented pod was given back"),
    "eval.unreadable": Code("The scorer does not give a row's own answer full marks"),
    "eval.worn": Code("The sealed set has judged so many candidates that a win may be luck"),
    "export.calls_as_text": Code("The runtime returns the model's tool calls as text"),
    "export.crashed": Code("A program that makes or serves an export ended with an error"),
    "export.differs": Code("The export does not answer as the trained model does"),
    "export.disk_full": Code("The pod's disk has no room for the export"),
    "export.floor": Code("A quantized export scores under one of the track's floors"),
    "export.no_prompts": Code("The run has no row with which to prove an export"),
    "export.no_tools": Code("llama.cpp's converter or quantizer could not be installed"),
    "export.refused": Code("The runtime gave an error for some of the sealed rows"),
    "export.system": Code("The Modelfile lacks a system prompt that the model expects"),
    "export.template": Code("Ollama's templates cannot express the chat template"),
    "export.tool_order": Code("Ollama rewrites the schema of a tool that the run's rows do not have"),
    "export.unproven": Code("The export's proof could not be made"),
    "export.unsupported": Code("llama.cpp lacks the model's architecture or tokenizer"),
    "export.widened": Code("The merged model is stored in float32, since its base's dtype changed answers"),
    "file.encoding": Code("The file's text cannot be decoded"),
    "file.exists": Code("The folder to write to has files in it, and podgate replaces none"),
    "file.missing": Code("There is no such file"),
    "file.unreadable": Code("The file cannot be read, or is too large"),
    "file.unusable": Code("The system refused a file operation on this machine", passing=True),
    "fleet.unknown": Code("The server has no such fleet block, or several to choose from"),
    "flow.failed": Code("The flow ended before it could record anything"),
    "gate.bad_answer": Code("The answer does not name the gate, a choice and who decided"),
    "gate.closed": Code("The gate has been answered, or its run has ended"),
    "gate.unknown": Code("No gate has that id, or several ids start so"),
    "gate.unspent": Code(
        "The plan could not be checked again. The approval stands, and `attach` goes on with it"
    ),
    "gate.void": Code("The approval is void, since the plan has changed or no longer passes"),
    "git.behind": Code("The pod's checkout is behind its upstream branch", allowable=True),
    "git.detached": Code("The pod's checkout is on no branch", allowable=True),
    "git.dirty": Code("Files that git tracks have changed in the pod's checkout", allowable=True),
    "git.diverged": Code("The branch and its upstream each have commits that the other lacks"),
    "git.missing": Code("The pod's `project` folder is not a git checkout", allowable=True),
    "git.no_ref": Code("There is no such branch, tag or commit"),
    "git.unknown": Code("The pod's checkout could not be checked", allowable=True),
    "gpu.faulty": Code("A GPU reports a fault", allowable=True),
    "gpu.missing": Code("The pod has fewer GPUs than its `gpus` in podgate.yaml says", allowable=True),
    "gpu.no_owner": Code("A GPU's memory is in use, and no process on the pod holds it", allowable=True),
    "gpu.not_seen": Code("torch sees fewer GPUs than the pod has", allowable=True),
    "gpu.unknown": Code("The GPUs could not be checked", allowable=True),
    "import.failed": Code("A library in policy.watch does not import on the pod", allowable=True),
    "import.unknown": Code("The imports could not be checked", allowable=True),
    "init.exists": Code("`init` would replace a file that is there already"),
    "internal": Code("A fault in podgate itself", passing=True),
    "interrupted": Code("The command was interrupted. Work on the pods may go on"),
    "job.stuck": Code("A job on the pod does not end, even when it is killed"),
    "launcher.stale_path": Code(
        "A launch script or a shell profile names a folder that policy.stale lists", allowable=True
    ),
    "launcher.unknown": Code("The launch scripts in policy.launchers could not be checked", allowable=True),
    "launcher.untracked": Code("A launch script in policy.launchers is not in git", allowable=True),
    "leakage.exact": Code(
        "The training rows hold the whole prompt of an eval row, so its score would flatter the model",
        allowable=True,
    ),
    "leakage.lineage": Code("An eval row is from the same group as a training row", allowable=True),
    "leakage.near": Code("The training rows hold a prompt much like that of an eval row", allowable=True),
    "leakage.unknown": Code(
        "It could not be ruled out that eval rows are among the training rows", allowable=True
    ),
    "ledger.newer": Code("A later version of podgate has written the ledger, its record of runs"),
    "ledger.unavailable": Code(
        "The ledger, podgate's record of runs, cannot be reached, read or written", passing=True
    ),
    "ledger.url": Code("PODGATE_LEDGER_URL cannot be used"),
    "lib.drift": Code(
        "A library in policy.watch is missing, or has another version than uv.lock", allowable=True
    ),
    "lib.missing": Code("A library that the work needs is not installed, or does not import"),
    "lib.unknown": Code("The libraries could not be compared with the lock", allowable=True),
    "lib.unsupported": Code("The trainer does not run on this version of a library"),
    "limit.cost": Code("The run has reached its approved cost"),
    "limit.hours": Code("The run has reached its approved hours"),
    "limit.too_low": Code("The run is expected to reach one of its `limits` before it ends"),
    "limit.unknown": Code("The recipe limits the cost, and the pod has no price_per_hour"),
    "lineage.broken": Code("A record or a frozen file in a model's chain is missing or has changed"),
    "lineage.missing": Code("A model's chain lacks a link, such as an evaluation"),
    "lock.missing": Code("The project has no uv.lock", allowable=True),
    "lock.stale": Code("uv.lock does not match pyproject.toml", allowable=True),
    "lock.unknown": Code("uv.lock could not be checked", allowable=True),
    "loss.collapsed": Code("The loss has dropped to nothing in a way that is not learning"),
    "loss.none": Code("The log or the run has no training loss"),
    "loss.not_finite": Code("A loss is NaN or infinite"),
    "loss.one_point": Code("The log has one loss, which shows no trend"),
    "loss.unreadable": Code("A loss in the log is not a number"),
    "merge.differs": Code("The merged model does not answer as the adapter did"),
    "mirror.failed": Code("The copy of the run's progress in output_dir cannot be written"),
    "model.broken": Code("A model's shard is missing, or its weights are truncated"),
    "model.changed": Code("A model's files are not as they were sealed"),
    "model.empty": Code("The training's result has no weights in it"),
    "model.missing": Code("No pod or archive has the model whole"),
    "model.is_reward": Code("A reward model scores answers, and cannot be used as a chat model"),
    "model.no_room": Code("The disk has no room for the model's weights"),
    "model.no_template": Code("The model has no chat template"),
    "model.unchecked": Code("The model could not be checked"),
    "model.unknown": Code("There is no such model, several ids start so, or the model cannot be fetched"),
    "nodes.lost": Code("The run's part on another pod has ended"),
    "nodes.too_few": Code("Fewer pods fit the run than resources.nodes asks for"),
    "nodes.unreachable": Code("The pods of one run could not connect to each other"),
    "notify.failed": Code("A notice could not be sent. It is tried again"),
    "pod.busy": Code("The pod's GPUs are taken, so the run will queue"),
    "pod.differs": Code("The pod has another model, script or library than the run's others"),
    "pod.elsewhere": Code("The pod is `local` to another machine, and can be used only there", passing=True),
    "pod.exists": Code("A pod of that name is rented, or is listed with other settings"),
    "pod.failed": Code("The pod answered a step with a failure", passing=True),
    "pod.gone": Code("The provider no longer has the machine"),
    "pod.host_key": Code(
        "The pod's SSH host key is not the one that podgate saw first. A restart can change it", passing=True
    ),
    "pod.idle": Code("The pod costs money, and sits idle", allowable=True),
    "pod.passed_over": Code("A pod does not fit the run, which uses others"),
    "pod.proxy": Code("The address is RunPod's proxy, which cannot run commands"),
    "pod.stopped": Code("The rented pod is stopped", passing=True),
    "pod.unknown": Code("There is no such pod or tag"),
    "pod.unreachable": Code(
        "The pod takes no connection, accepts none of the SSH keys, or does not answer", passing=True
    ),
    "process.foreign_venv": Code(
        "A process on the pod runs in another venv than the pod's `venv`", allowable=True
    ),
    "process.unknown": Code("The running processes could not be checked", allowable=True),
    "promotion.already": Code("The model is its track's champion already"),
    "promotion.family": Code("A family of rows has got worse by more than the recipe allows"),
    "promotion.floor": Code("One of the model's scores is under the floor that the recipe sets"),
    "promotion.impossible": Code("The recipe lacks what a promotion needs"),
    "promotion.margin": Code("The model's gain is not surely larger than the recipe's margin"),
    "promotion.no_baseline": Code("The model has not been measured against a baseline"),
    "promotion.no_rule": Code("The recipe, as it was when the model was trained, has no rule for promotion"),
    "promotion.stale": Code("The champion has changed since the comparison"),
    "promotion.too_few": Code("The sealed eval rows are too few, or too alike, for a verdict"),
    "promotion.unmeasured": Code("A rule's metric has no value"),
    "provider.balance": Code("The account has no balance or quota left"),
    "provider.capacity": Code("The provider has no such machine free"),
    "provider.key": Code("The provider's API key is missing, wrong or not allowed to do that", passing=True),
    "provider.refused": Code("The provider refused a request"),
    "provider.unknown": Code("podgate.yaml has no such provider"),
    "provider.unreachable": Code(
        "The provider did not answer, and may have done what was asked", passing=True
    ),
    "prune.kept": Code("A stage's output was kept, though the recipe's `prune` asks to delete it"),
    "rank.died": Code("One of the processes of a run on several GPUs has died"),
    "publish.conflict": Code("The Hub repo, as it is, cannot take this model"),
    "publish.licence": Code("The base model's licence is not known"),
    "publish.prompt": Code("What is published holds the rows' system prompt and tools"),
    "publish.no_base": Code("The adapter's base is not on the Hub"),
    "recipe.dtype": Code("The recipe's dtype cannot run on the pod, so another is used"),
    "recipe.fitted": Code("The rehearsal ran out of memory, so the run uses smaller passes"),
    "recipe.ignored": Code("Some keys of the recipe have no effect"),
    "recipe.masked": Code("train.epochs has no effect, since train.max_steps is set"),
    "recipe.optimizer": Code("The recipe's optimizer cannot run on the pod, so another is used"),
    "recipe.other_trainer": Code("The file is another trainer's recipe"),
    "recipe.prune": Code("`prune` has no effect on the last stage"),
    "recipe.seed_unused": Code("The sweep varies the seed, and no command uses it"),
    "recipe.shared_output": Code("Cells of a sweep write to the same place"),
    "recipe.template": Code("The recipe is a template, and not ready to run"),
    "release.busy": Code("A run, a job or a GPU process is using the pod"),
    "release.kept": Code("The pod's files could not be archived, so it was not terminated"),
    "release.no_archive": Code("There is no archive off the pod for its files"),
    "release.unarchived": Code("The pod has files that the archive may not take"),
    "release.unseen": Code("The pod's disk cannot be looked at"),
    "rent.billing": Code("The provider does not show the machine as stopped or gone, so it may still bill"),
    "rent.boot_failed": Code("The machine did not boot"),
    "rent.dearer": Code("The machine's real price is over the approved price an hour"),
    "rent.no_capacity": Code("No offer fits the GPUs, the memory and the cap"),
    "rent.passed_over": Code("An offer gave no working machine, and the next was tried"),
    "rent.unknown_gpu": Code("No provider knows a GPU of that name"),
    "restore.incomplete": Code("Some files were not restored"),
    "resume.differs": Code("The recipe, the data or the pod differ from those that the run began with"),
    "resume.no_checkpoint": Code("There is no whole checkpoint to go on from"),
    "resume.passed_over": Code("Not every checkpoint is whole, so an earlier one is used"),
    "resume.refused": Code("The run is not an approved training that has stopped"),
    "retire.changed": Code("Files changed after the plan was made, and stay"),
    "retire.in_use": Code("A process or a run is using the path"),
    "retire.no_match": Code("A pattern matches nothing"),
    "retire.only_copy": Code("The path holds the only copy of a registered model"),
    "retire.refused": Code("The path is one that podgate never retires"),
    "retire.tracked": Code("The project's git tracks a file that would be retired"),
    "reward.changed": Code("The reward function has changed since the run was planned"),
    "reward.constant": Code("Every row has the same reward"),
    "reward.failed": Code("The reward function raised an error"),
    "reward.import": Code("The reward function's file cannot be imported"),
    "reward.invalid": Code("A reward is missing, or is no finite number"),
    "reward.model": Code("The reward model cannot be loaded or used"),
    "reward.no_answer": Code("The tool_call reward needs each row's own answer"),
    "reward.signature": Code("The reward function needs an argument that it is not given"),
    "reward.too_long": Code("A row and its answer are longer than the reward model reads"),
    "reward.unknown": Code("The reward's file has no function of that name"),
    "reward.unreadable": Code("The tool_call reward does not give a row's own answer full marks"),
    "reward.unscored": Code("The reward function returned None for some samples"),
    "rollback.nothing": Code("The track has no champion, so there is no promotion to undo"),
    "rollback.stale": Code("The champion changed during the rollback"),
    "run.abandoned": Code("The command behind a `chat` or a `serve` was killed, or lost its pod"),
    "run.changed": Code("The environment or the manifest changed after the run was planned"),
    "run.elsewhere": Code("This Prefect server does not know the run"),
    "run.ended": Code("The run has ended already"),
    "run.manifest": Code("The run's folder has no manifest that this trainer reads"),
    "run.timeout": Code("A task took longer than its timeout. Its job on the pod may go on", passing=True),
    "run.unknown": Code("No run has that id, or several ids start so"),
    "run.unwatched": Code("Nothing watches the run, so its work may or may not be going on", allowable=True),
    "serve.calls": Code("The server cannot read this template's tool calls, and returns them as text"),
    "serve.differs": Code("The server's prompt or answer is not the trained model's"),
    "serve.port": Code("The port to serve on cannot be had"),
    "serve.unproven": Code("No trial could show that the trained weights answer"),
    "serve.vllm": Code("vLLM is absent, or cannot load this adapter"),
    "server.deploy": Code("The flows could not be deployed, or one of them is not"),
    "server.no_worker": Code("The Prefect server runs, and its worker does not"),
    "server.refused": Code("The Prefect server refused a request"),
    "server.unreachable": Code("The Prefect server does not answer"),
    "sidecar.missing": Code(
        "A check needs the file that describes the data, its sidecar, or a field of it", allowable=True
    ),
    "split.bridge": Code("A new row would join two sides of the split, and is set aside"),
    "split.conflict": Code("Rows of one group name two different splits"),
    "split.large_group": Code(
        "Similar prompts have joined over a fifth of the rows into one group, which goes to one split"
    ),
    "split.moved": Code("A row's explicit split overrides the side that it had"),
    "ssh.key": Code("An SSH key is missing, cannot be opened, or can be read by other users"),
    "stage.reused": Code("A stage is skipped for a result that was made with other code"),
    "sync.conflict": Code("Two pods share a venv, and declare different extras or secrets"),
    "telemetry.failed": Code("The recipe's telemetry_sink could not be written"),
    "template.changes": Code("The chat template changes or adds to the rows' text"),
    "template.unused": Code("The chat template does not use a variable that the recipe sets"),
    "track.unknown": Code("Nothing has been trained under that recipe name"),
    "train.bad_output": Code("The output cannot be sealed: it is unreadable, or its weights are unsound"),
    "train.crashed": Code("The trainer raised an error. The log has the traceback"),
    "train.disk_full": Code("The run was stopped before the disk was full"),
    "train.diverged": Code("A loss or gradient is not finite, or the loss has collapsed"),
    "train.not_sharded": Code("The model was not divided among the processes as the strategy asks"),
    "train.out_of_memory": Code("The run ran out of memory"),
    "train.stalled": Code("The run has made no progress for limits.stall_minutes"),
    "train.unsound": Code("The saved weights are damaged or not finite"),
    "upload.conflict": Code("The archive has other content under that name"),
    "uv.missing": Code("uv, which installs the packages, could not be put on the pod"),
    "venv.build_failed": Code("The trainer's venv could not be built", passing=True),
    "venv.in_use": Code("A process is using the venv that would change"),
    "venv.incomplete": Code("The venv lacks packages that uv.lock asks for", allowable=True),
    "venv.missing": Code("The Python of the pod's `venv` is absent, or does not start", allowable=True),
    "venv.not_active": Code("A job would start another venv's programs", allowable=True),
    "venv.stale": Code(
        "A folder that policy.stale lists holds a venv, which a job could use by mistake", allowable=True
    ),
    "venv.unknown": Code("The venv could not be checked", allowable=True),
    "verify.different": Code("Some files are not the same in the archive"),
    "verify.empty": Code("One side has no files, so nothing was compared"),
    "verify.extra": Code("Some files are only in the archive"),
    "verify.links": Code("The archive has links, and not the files that they point to"),
    "verify.missing": Code("Some files are only on the pod"),
    "volume.unknown": Code(
        "A pod that may share the volume cannot be asked what it is using", allowable=True
    ),
    "workspace.missing": Code("The pod has no folder at its `workspace`. `sync` makes it", allowable=True),
    "write.failed": Code("A file cannot be written in the workspace", allowable=True),
    "write.unknown": Code("A write to the workspace could not be tried", allowable=True),
}


def checked(allowed: Iterable[str]) -> list[str]:
    """The codes of `--allow`, if all exist."""
    for code in (code for code in allowed if code not in CODES):
        raise UsageError("call.invalid", f"There is no finding code `{code}` to allow", suggestion(code))
    return list(allowed)


def suggestion(typed: str) -> str:
    """For a code that does not exist. Its second half alone, such as `cut_off`, finds it too."""
    near = [code for code in CODES if code.partition(".")[2] == typed][:3] if typed else []
    near = near or difflib.get_close_matches(typed, CODES, 1, cutoff=0.5)
    if not near:
        return "`podgate explain` lists the codes."
    return f"Did you mean {' or '.join(f'`{code}`' for code in near)}?"


def may_pass(findings: Iterable[Finding]) -> bool:
    """Whether all that stands in the way could be gone on the next try. A check that could not run may then."""
    passing = {code for code, declared in CODES.items() if declared.passing}
    return all(finding.severity == "unknown" or finding.code in passing for finding in faults(findings))
