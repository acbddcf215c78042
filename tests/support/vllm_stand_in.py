"""Takes `vllm serve`'s documented flags, and answers with transformers. As in vLLM, only an adapter's name selects it.

It is copied to a venv's bin/vllm, and writes what it was started with beside itself. A file there called
`fault` makes it drop the adapter.
"""

import argparse
import json
import os
import socketserver
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("command", choices=["serve"])
parser.add_argument("model")
parser.add_argument("--uds", required=True)
parser.add_argument("--dtype", choices=["auto", "bfloat16", "float16", "float32"])
parser.add_argument("--served-model-name")
parser.add_argument("--enable-auto-tool-choice", action="store_true")
parser.add_argument("--tool-call-parser", choices=["hermes", "hf"])
parser.add_argument("--enable-lora", action="store_true")
parser.add_argument("--lora-modules", required=True)
parser.add_argument("--max-lora-rank", type=int, default=16, choices=[1, 8, 16, 32, 64, 128, 256, 320, 512])
given, here = parser.parse_args(), Path(sys.argv[0]).parent
(here / "started.json").write_text(
    json.dumps({**vars(given), "stats": os.environ.get("VLLM_NO_USAGE_STATS")})
)
name, _, adapter = given.lora_modules.partition("=")
assert (
    given.enable_lora
    and json.loads(Path(adapter, "adapter_config.json").read_text())["r"] <= given.max_lora_rank
)

from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

tokenizer = AutoTokenizer.from_pretrained(given.model)
models = {one: AutoModelForCausalLM.from_pretrained(given.model) for one in (given.served_model_name, name)}
if not (here / "fault").exists():
    models[name].load_adapter(adapter)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "prompt" in asked:
            inputs = tokenizer(asked["prompt"], return_tensors="pt")
        else:
            inputs = tokenizer.apply_chat_template(
                asked["messages"], tools=asked.get("tools"), add_generation_prompt=True, return_tensors="pt"
            )
        size, limit = inputs["input_ids"].shape[1], asked.get("max_tokens", 32)
        ids = models[asked["model"]].generate(**inputs, max_new_tokens=limit, do_sample=False)
        text = tokenizer.decode(ids[0, size:], skip_special_tokens=True)
        choice = {"text": text, "message": {"role": "assistant", "content": text}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": {"prompt_tokens": size}}).encode())

    def log_message(self, *_):
        pass


socketserver.UnixStreamServer(given.uds, Handler).serve_forever()
