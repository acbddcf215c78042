# Decides whether a candidate row is fit to train on.
name: dataset-judge
status: template  # It refuses to train until this says `active`.
blocked_reason: >-
  There are no rows with a keep or drop verdict to learn from.
  Collect verdicts from data reviews, and count how many of them `podgate data check` gets right by itself.

# Starting values, which no run has tested.
base_model: Qwen/Qwen2.5-1.5B-Instruct
method: sft
data:
  train: ../data/dataset-judge/train.jsonl
  eval: ../data/dataset-judge/eval.jsonl
adapter: {rank: 16, alpha: 32, dropout: 0.05}
train: {learning_rate: 1.0e-4, epochs: 2, batch_size: 8, max_length: 2048, save_steps: 50}
gates: {min_train: 400, min_eval: 100}
resources: {gpus: 1}
