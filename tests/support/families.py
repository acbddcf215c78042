"""A tiny random model of each family's architecture."""

from support import tiny_model

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
    "max_position_embeddings": 4096,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
GROUPS = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
VISION = SIZES | {"image_size": 28, "patch_size": 14}
LATENT = {
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
LINEAR = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
# By transformers' name for the architecture: TRL's name for the template, the text's settings, and the vision tower's.
FAMILIES = {
    "qwen2": ("qwen2_5", {}, None),
    "qwen3": ("qwen3", {}, None),
    "qwen3_moe": ("qwen3", EXPERTS | {"num_experts": 4}, None),
    "qwen3_5_text": ("qwen3_5_think", LINEAR | {"layer_types": ["linear_attention", "full_attention"]}, None),
    "llama": ("llama3_2", {}, None),
    "gemma2": ("gemma", {}, None),
    "gemma3": ("gemma3", {}, VISION),
    "gemma4_text": (
        "gemma4_v10",
        {"global_head_dim": 16, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 512},
        None,
    ),
    "mistral": ("mistral", {}, None),
    "mistral3": (
        "mistral_medium_3_5",
        {"model_type": "mistral"},
        VISION | {"model_type": "pixtral", "head_dim": 16},
    ),
    "mixtral": ("mistral", {"num_local_experts": 4}, None),
    "deepseek_v3": ("deepseekv3_v5", EXPERTS | GROUPS | LATENT, None),
    "glm4_moe": ("glm4moe", EXPERTS | GROUPS, None),
    "gpt_oss": ("gptoss", {"num_local_experts": 4, "num_experts_per_tok": 2}, None),
    "phi3": ("phi4", {}, None),
    "smollm3": ("smollm2", {}, None),
}


def build(kind, folder, tokenizer=None):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    tokenizer = tokenizer or tiny_model.tokenizer()
    _, own, vision = FAMILIES[kind]
    text = TEXT | own | {"vocab_size": len(tokenizer), "pad_token_id": None}
    text |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(
        kind, **({"text_config": text, "vision_config": vision} if vision else text)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        (AutoModelForImageTextToText if vision else AutoModelForCausalLM).from_config(config).save_pretrained(
            folder
        )
    tokenizer.save_pretrained(folder)
    return folder
