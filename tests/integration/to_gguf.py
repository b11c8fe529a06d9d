"""Downloads a SmolLM2 model and writes it as GGUF, because llama.cpp's conda package has no converter.

Usage: python to_gguf.py MODEL OUTPUT [LAYERS]. With LAYERS, only so many of the first are kept.
It runs in the environment that local_model.py builds.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (lets numpy hold the weights' bfloat16)
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def describe_network(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def describe_tokenizer(writer, tokenizer, chat_template):
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat_template)


def interleaved(weights, heads):
    """Rotary pairs lie half a head apart in the published weights; llama.cpp wants them side by side."""
    return weights.reshape(heads, 2, -1, weights.shape[-1]).transpose(0, 2, 1, 3).reshape(weights.shape)


def convert(model, output, layers=None):
    folder = Path(snapshot_download(model, allow_patterns=["*.json", "model.safetensors"]))

    def read(name):
        return json.loads((folder / name).read_bytes())

    config, writer = read("config.json"), gguf.GGUFWriter(output, "llama")
    config["num_hidden_layers"] = int(layers or config["num_hidden_layers"])
    describe_network(writer, config)
    describe_tokenizer(writer, read("tokenizer.json"), read("tokenizer_config.json")["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in load_file(folder / "model.safetensors").items():
        if not (gguf_name := names.get_name(name, try_suffixes=[".weight"])):  # a layer that is left out
            continue
        heads = rotated.get(name.split(".")[-2])
        tensor = (interleaved(weights, heads) if heads else weights).astype(
            "float16" if weights.ndim > 1 else "float32"
        )
        writer.add_tensor(gguf_name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
