# Answers from a set of documents, and cites the passages that it used.
name: fabric
status: template  # It refuses to train until this says `active`.
blocked_reason: >-
  There are no questions with their supporting passages, and nothing scores a citation.
  Fix a set of documents, and write both, keeping whole documents out of training for the eval split.

# Starting values, which no run has tested.
base_model: Qwen/Qwen2.5-1.5B-Instruct
method: sft
data:
  train: ../data/fabric/train.jsonl
  eval: ../data/fabric/eval.jsonl
adapter: {rank: 16, alpha: 32, dropout: 0.05}
train: {learning_rate: 1.0e-4, epochs: 2, batch_size: 8, max_length: 4096, save_steps: 50}
gates: {min_train: 600, min_eval: 120}
resources: {gpus: 1}
