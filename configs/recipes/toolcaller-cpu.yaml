# Teaches a small model when to call a tool. It trains in a few minutes on two CPU cores.
name: toolcaller-cpu
base_model: HuggingFaceTB/SmolLM2-135M-Instruct  # A Hub name, or a folder on the pod.
method: sft
seed: 42

data:  # Relative to this file.
  train: ../data/train.jsonl
  eval: ../data/eval.jsonl  # Sealed: training never reads it.

adapter: {rank: 32, alpha: 64, dropout: 0.0}  # LoRA on every linear layer; `none` for a full fine-tune.

train:
  learning_rate: 5.0e-4  # High, for a short run on a small model. Start from 1e-4 for larger ones.
  lr_scheduler: linear
  warmup_steps: 3
  epochs: 1.5
  batch_size: 6  # Examples for each optimizer step.
  max_length: 256  # In tokens. A longer row is refused, never cut.
  gradient_checkpointing: false  # Turn on to save memory, at the cost of speed.

gates: {min_train: 150, min_eval: 30}  # The fewest rows that may train.

promotion:  # Set before training, and frozen in the run's manifest.
  metric: decision_accuracy
  margin: 0.02  # How far the model must beat the one that it replaces.
  floors: {valid_json: 0.9}
  max_family_drop: 0.05
