# Tool calling by pretraining on plain text, and then by SFT.
name: toolcaller-pretrain
base_model: HuggingFaceTB/SmolLM2-135M-Instruct  # Small enough for a CPU. It uses a GPU where the pod has one.
seed: 42
data: {train: ../data/train.jsonl, eval: ../data/eval.jsonl}
adapter: {rank: 32, alpha: 64, dropout: 0.0}
train: {batch_size: 6, max_length: 256, lr_scheduler: linear}

stages:
  - method: pretrain
    data: {train: ../data/documents.jsonl}  # Or a text file, with a document on each line.
    train: {learning_rate: 2.0e-4, epochs: 1}
  - method: sft
    train: {learning_rate: 5.0e-4, warmup_steps: 3, epochs: 1.5}

promotion: {metric: decision_accuracy, margin: 0.02, floors: {valid_json: 0.9}, max_family_drop: 0.05}
