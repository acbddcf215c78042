# Teaches a model when to call a tool. It needs one GPU; toolcaller-cpu.yaml needs none.
name: toolcaller
status: active
base_model: Qwen/Qwen2.5-1.5B-Instruct  # A Hub name, or a folder on the pod.
method: sft
seed: 42

data:  # Relative to this file.
  train: ../data/train.jsonl
  eval: ../data/eval.jsonl  # Sealed: training never reads it.

adapter: {rank: 16, alpha: 32, dropout: 0.05}  # LoRA on every linear layer; `none` for a full fine-tune.

train:
  learning_rate: 1.0e-4
  epochs: 3
  batch_size: 8  # Examples for each optimizer step.
  max_length: 1536  # In tokens. A longer row is refused, never cut.
  save_steps: 25  # An interrupted run resumes from its last checkpoint.

gates: {min_train: 150, min_eval: 30}  # The fewest rows that may train.
resources: {gpus: 1}

promotion:  # Set before training, and frozen in the run's manifest.
  metric: decision_accuracy
  margin: 0.02  # How far the model must beat the one that it replaces.
  floors: {valid_json: 0.99}
  max_family_drop: 0.02
