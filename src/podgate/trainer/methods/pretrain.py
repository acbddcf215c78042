"""Continued pretraining: SFT's trainer, on documents whose every token is trained."""

from podgate.trainer.methods.sft import Config, build_trainer, configure

__all__ = ["Config", "build_trainer", "configure"]
