# Tool calling by SFT, and then by GRPO against a reward model that is trained on right and wrong answers.
name: toolcaller-reward
base_model: HuggingFaceTB/SmolLM2-135M-Instruct  # Small enough for a CPU. It uses a GPU where the pod has one.
seed: 42
data: {train: ../data/train.jsonl, eval: ../data/eval.jsonl}
adapter: {rank: 32, alpha: 64, dropout: 0.0}
train: {batch_size: 6, max_length: 256, lr_scheduler: linear}

stages:
  - method: sft
    train: {learning_rate: 5.0e-4, warmup_steps: 3, epochs: 1.5}
  - name: judge
    method: reward
    data: {train: ../data/preferences.jsonl}
    train: {learning_rate: 2.0e-4, epochs: 1}
  - method: grpo  # It starts from the SFT stage's weights.
    reward: {model: judge}  # Or the run that made a reward model.
    train: {learning_rate: 2.0e-5, max_steps: 10, batch_size: 4, max_new_tokens: 40, num_generations: 4}

promotion: {metric: decision_accuracy, margin: 0.02, floors: {valid_json: 0.9}, max_family_drop: 0.05}
