# Plain instruction tuning. `podgate train` on this file shows the plan before anything runs.
name: assistant
base_model: HuggingFaceTB/SmolLM2-135M-Instruct  # A Hub name, or a folder on the pod.
method: sft

data:
  train: ../data/instructions.jsonl  # Relative to this file.
  eval: 0.1  # This share is sealed: training never reads it, and `promote` measures on it.
  too_long: drop  # Rows over max_length are left out, and the plan counts them.

adapter: {rank: 16, alpha: 32}  # LoRA on every linear layer; `none` for a full fine-tune.

train:
  learning_rate: 2.0e-4
  epochs: 1
  batch_size: 8  # Rows for each optimizer step.
  max_length: 1024  # In tokens.

promotion:  # What a model must do on the sealed rows to become the champion. Frozen before the training.
  metric: loss
  margin: 0.0  # How far it must beat the model that it replaces.
  floors: {}
  max_family_drop: 0.05
