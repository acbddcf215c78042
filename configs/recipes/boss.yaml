# Splits a goal into tasks for other agents.
name: boss
status: template  # It refuses to train until this says `active`.
blocked_reason: >-
  A plan is only as good as its outcome, and no plans are on record with theirs.
  Export rollouts that have an objective score, and hold out whole goals for the eval split.

# Starting values, which no run has tested.
base_model: Qwen/Qwen2.5-3B-Instruct
method: sft
data:
  train: ../data/boss/train.jsonl
  eval: ../data/boss/eval.jsonl
adapter: {rank: 16, alpha: 32, dropout: 0.05}
train: {learning_rate: 1.0e-4, epochs: 2, batch_size: 8, max_length: 4096, save_steps: 50}
gates: {min_train: 1000, min_eval: 100}
resources: {gpus: 1}
