"""Four models of `transformers` with random weights, at their published sizes or tiny."""

from collections.abc import Callable

import torch
import transformers as hf

Example = tuple[torch.nn.Module, dict[str, torch.Tensor]]  # a model, and its inputs with labels


def _text(model: torch.nn.Module, rows: int, length: int) -> Example:
    tokens = torch.randint(model.config.vocab_size, (rows, length))
    return model, {"input_ids": tokens, "labels": tokens.clone()}


def gpt2(is_tiny: bool) -> Example:
    tiny = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 101, "n_positions": 32}
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(use_cache=False, **ends, **(tiny if is_tiny else {}))
    model = hf.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # its default, about which it would log, and so break the graph
    return _text(model, *((2, 12) if is_tiny else (16, 1024)))


def llama(is_tiny: bool) -> Example:
    width, heads, layers, vocabulary = (32, 4, 2, 96) if is_tiny else (1024, 16, 12, 32000)
    config = hf.LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        num_hidden_layers=layers,
        vocab_size=vocabulary,
        use_cache=False,
    )
    return _text(hf.LlamaForCausalLM(config), *((2, 12) if is_tiny else (16, 1024)))


def bert(is_tiny: bool) -> Example:
    tiny = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2}
    tiny |= {"intermediate_size": 64, "vocab_size": 101, "max_position_embeddings": 32}
    config = hf.BertConfig(**(tiny if is_tiny else {}))
    model, inputs = _text(hf.BertForMaskedLM(config), *((2, 12) if is_tiny else (32, 512)))
    rows, length = inputs["input_ids"].shape
    is_token = torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))
    return model, inputs | {"attention_mask": is_token.long()}


def resnet(is_tiny: bool) -> Example:
    """ResNet-50."""
    tiny = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}
    config = hf.ResNetConfig(num_labels=10 if is_tiny else 1000, **(tiny if is_tiny else {}))
    count, side = (4, 18) if is_tiny else (128, 224)
    images, labels = torch.randn(count, 3, side, side), torch.randint(config.num_labels, (count,))
    return hf.ResNetForImageClassification(config), {"pixel_values": images, "labels": labels}


MODELS: dict[str, Callable[[bool], Example]] = {
    "GPT-2": gpt2,
    "Llama": llama,
    "BERT": bert,
    "ResNet-50": resnet,
}


def example(name: str, is_tiny: bool, device: str, dtype: torch.dtype) -> Example:
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = MODELS[name](is_tiny)
    converted = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    return model.to(dtype), converted
