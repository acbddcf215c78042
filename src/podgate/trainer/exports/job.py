"""Ask the trained model, write the export, ask that the same, and keep it only if it answered as it should."""

import gc
import shutil
from pathlib import Path

import torch
from transformers import AutoConfig

from podgate.agent import exports, seals
from podgate.agent.files import holds, write_json
from podgate.agent.messages import MeasuredSubject
from podgate.trainer import devices, output
from podgate.trainer.encoding import chat
from podgate.trainer.exports import Export, NoRuntime, Refused, cases, exam, merged, proof, room
from podgate.trainer.exports.cases import Case
from podgate.trainer.exports.formats import FORMATS
from podgate.trainer.problems import Problem
from podgate.trainer.progress import Progress
from podgate.trainer.scoring import measuring

LEAST_CONTEXT = 4096
Scores = dict[str, MeasuredSubject]


def export(folder: Path, request: exports.Request, progress: Progress) -> None:
    kept, told, work = folder / exports.OUTPUT, folder / exports.REPORT, folder / "work"
    told.unlink(missing_ok=True)
    output.fresh(kept).rmdir()
    if (sealed := request["exam"]) and not holds(sealed["data"], sealed["sha256"]):
        raise Problem("data.changed", f"{sealed['data']} is not the sealed set.", "Run it again.")
    try:
        with room.watched(folder):
            report, made = _make(_begin(request, progress, output.fresh(work)))
            if report["proof"]["verdict"] != "fail":
                progress.enter(status="saving")
                seals.seal(str(made), request["fingerprint"])
                made.rename(kept)
            write_json(str(told), report)
    except BaseException:
        if kept.exists():
            output.remove(kept)
        raise
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _begin(request: exports.Request, progress: Progress, work: Path) -> Export:
    subject = request["subject"]
    source = measuring.weights_of(subject, progress)
    tokenizer = chat.load_tokenizer(subject["name"], source, subject.get("chat"))[0]
    config = AutoConfig.from_pretrained(source, trust_remote_code=False).get_text_config()
    wanted = max(LEAST_CONTEXT, request["max_length"])
    context = min(wanted, getattr(config, "max_position_embeddings", None) or wanted)
    stops, dtype = chat.stop_tokens(tokenizer, chat.own_stops(source)), devices.usual_dtype(request["device"])
    return Export(request, progress, work, source, dtype, tokenizer, stops, context)


def _make(job: Export) -> tuple[exports.Report, Path]:
    form = FORMATS[job.request["to"]]
    room.require(job)
    form.check(job)
    asked, scores = _ask_original(job)
    _free_memory()
    job.progress.enter(status="merging")
    for made in form.write(job, merged.merge(job, asked[0].prompt.input_ids)):
        _free_memory()
        job.progress.enter(status="proving", step=0, max_steps=len(asked))
        try:
            with form.serve(job, made) as runtime:
                found = proof.prove(job, runtime, asked)
                if scores and found["verdict"] != "fail":
                    job.progress.enter(status="evaluating")
                    scores["export"] = exam.of_export(job, runtime)
        except NoRuntime as reason:
            found = proof.without_answers("unknown", str(reason))
        except Refused as reason:
            found = proof.without_answers("fail", f"Its runtime does not load it: {reason}")
        if found["verdict"] != "fail":
            break
    scores = scores if "export" in scores else {}
    warnings = [] if found["verdict"] == "fail" else job.warnings  # They are about files that are kept.
    return exports.Report(format=1, proof=found, scores=scores, warnings=warnings), made


def _ask_original(job: Export) -> tuple[list[Case], Scores]:
    """All that is needed of it, at once: it and the export may not fit side by side."""
    prompts = cases.choose(job)
    job.progress.enter(status="loading_model")
    model = measuring.load(job.request["subject"], job.dtype, job.request["device"], job.progress)[0]
    job.progress.enter(status="evaluating")
    with model.get_input_embeddings().register_forward_hook(lambda *_: job.progress.beat()):
        is_examined = job.is_quantized and job.request["exam"]
        scores = {"original": exam.of_original(job, model)} if is_examined else {}
        return cases.answered(job, model, prompts), scores


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
