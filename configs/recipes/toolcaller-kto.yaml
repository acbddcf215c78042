# Tool calling by SFT, and then by KTO on answers that are labelled good or bad.
name: toolcaller-kto
base_model: HuggingFaceTB/SmolLM2-135M-Instruct  # Small enough for a CPU. It uses a GPU where the pod has one.
seed: 42
data: {train: ../data/train.jsonl, eval: ../data/eval.jsonl}
adapter: {rank: 32, alpha: 64, dropout: 0.0}
train: {batch_size: 6, max_length: 256, lr_scheduler: linear}

stages:
  - method: sft
    train: {learning_rate: 5.0e-4, warmup_steps: 3, epochs: 1.5}
  - method: kto
    data: {train: ../data/labelled.jsonl, eval: ../data/eval.jsonl}
    train: {learning_rate: 2.0e-5, epochs: 0.5, beta: 0.1}  # beta goes to TRL.

promotion: {metric: decision_accuracy, margin: 0.02, floors: {valid_json: 0.9}, max_family_drop: 0.05}
