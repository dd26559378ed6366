"""`finetune_program.py [BUG_FILE]`: fine-tunes distilgpt2 with LoRA, checkpointing and bfloat16 for 100 steps.

It prints its losses and a digest of the trained weights. A corpus bug is planted as an auxiliary loss.
"""

import hashlib
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

_MODEL = "distilbert/distilgpt2"
_TEXT = Path(__file__).parents[2] / "LICENSE"
# The batch is tiny, as a processor without bfloat16 instructions multiplies such matrices very slowly.
_STEPS, _RANK, _BATCH, _LENGTH = 100, 8, 1, 8


class Lora(nn.Module):
    def __init__(self, base: Any) -> None:
        super().__init__()
        self.base, self.dropout = base, nn.Dropout(0.05)
        self.down, self.up = nn.Linear(base.nx, _RANK, bias=False), nn.Linear(_RANK, base.nf, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> Any:
        return self.base(x) + self.up(self.down(self.dropout(x))) * 2


class Planted(nn.Module):
    """Keeps an auxiliary loss beside a layer's output, as a mixture of experts does. A bug's trigger computes it."""

    def __init__(self, layer: nn.Module, bug: Any) -> None:
        super().__init__()
        self.layer, self.trigger = layer, bug.trigger
        self.inputs = nn.ParameterList(bug.inputs())

    def forward(self, x: torch.Tensor) -> Any:
        hidden = self.layer(x)
        inputs = [item + hidden.flatten()[: item.numel()].view(item.shape) for item in self.inputs]
        self.loss = self.trigger(*inputs).square().mean()
        return hidden


def main() -> None:
    torch.manual_seed(0)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, use_cache=False)
    model.requires_grad_(False)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    # Only a reentrant checkpoint needs this hook, and with it Dynamo leaves every block in eager.
    model.disable_input_require_grads()
    for block in model.transformer.h:
        block.attn.c_attn = Lora(block.attn.c_attn)
    for file in map(Path, sys.argv[1:]):
        sys.path.append(str(file.parent))
        model.transformer.ln_f = Planted(model.transformer.ln_f, importlib.import_module(file.stem))
    compiled = torch.compile(model.train())
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-3)
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(_MODEL)(_TEXT.read_text()).input_ids)
    losses = []
    for _ in range(_STEPS):
        batch = tokens[torch.randint(len(tokens) - _LENGTH, (_BATCH, 1)) + torch.arange(_LENGTH)]
        with torch.autocast("cpu", torch.bfloat16):
            loss = compiled(input_ids=batch, labels=batch).loss
        (loss + getattr(model.transformer.ln_f, "loss", 0)).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    digest = hashlib.sha256(b"".join(parameter.detach().numpy().tobytes() for parameter in trained))
    print(json.dumps({"losses": losses, "weights": digest.hexdigest()}))


if __name__ == "__main__":
    main()
