"""A healthy program for the `dynamo` section: `generate()`, or a training loop, of a small `transformers` model."""

import sys
from typing import Any

import torch
import transformers

_DECODER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_BART = {
    f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in (("layers", 1), ("ffn_dim", 64))
}
_SIZES: dict[str, dict[str, Any]] = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "llama": _DECODER,
    "qwen2": _DECODER | {"num_key_value_heads": 2},
    "t5": {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 64,
        "num_layers": 1,
        "num_heads": 4,
        "decoder_start_token_id": 0,
    },
    "bart": _BART | {"d_model": 32},
}


def main(name: str, task: str) -> None:
    torch.manual_seed(0)
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, vocab_size=96, **special, **_SIZES[name])
    auto: Any = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    model, tokens = auto.from_config(config), torch.randint(3, 96, (2, 8))
    if task == "generate":
        model.eval().forward = torch.compile(model.forward, backend="aot_eager")
        model.generate(tokens, attention_mask=torch.ones_like(tokens), min_new_tokens=11, max_new_tokens=11)
        return
    compiled, optimizer = (
        torch.compile(model.train(), backend="aot_eager"),
        torch.optim.AdamW(model.parameters()),
    )
    for _ in range(11):
        compiled(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main(*sys.argv[1:])
