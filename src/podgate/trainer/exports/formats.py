"""Every format that a model can be exported as."""

from podgate.trainer.exports import Format, gguf, merged, ollama

FORMATS = {
    "merged": Format(merged.write, merged.serve),
    "gguf": Format(gguf.write, gguf.serve, gguf.check),
    "ollama": Format(ollama.write, ollama.serve, ollama.check),
}
