# Picks the model or worker that should take a request.
name: router
status: template  # It refuses to train until this says `active`.
blocked_reason: >-
  No requests are on record with the destination that served them best.
  Log requests with their outcomes, and score a plain lookup on them, so that a model has a figure to exceed.

# Starting values, which no run has tested.
base_model: Qwen/Qwen2.5-0.5B-Instruct
method: sft
data:
  train: ../data/router/train.jsonl
  eval: ../data/router/eval.jsonl
adapter: {rank: 16, alpha: 32, dropout: 0.05}
train: {learning_rate: 1.0e-4, epochs: 2, batch_size: 8, max_length: 1024, save_steps: 50}
gates: {min_train: 800, min_eval: 150}
resources: {gpus: 1}
