# Reads a code change and reports its defects.
name: reviewer
status: template  # It refuses to train until this says `active`.
blocked_reason: >-
  There are no changes with confirmed defects, and no clean ones to measure false alarms on.
  Gather both, and split them by repository.

# Starting values, which no run has tested.
base_model: Qwen/Qwen2.5-Coder-1.5B-Instruct
method: sft
data:
  train: ../data/reviewer/train.jsonl
  eval: ../data/reviewer/eval.jsonl
adapter: {rank: 16, alpha: 32, dropout: 0.05}
train: {learning_rate: 1.0e-4, epochs: 2, batch_size: 8, max_length: 4096, save_steps: 50}
gates: {min_train: 600, min_eval: 150}
resources: {gpus: 1}
