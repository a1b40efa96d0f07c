"""Calls of real size, with the fault of `internal_bool_prod.py` inside. The benchmarks use them too."""

FAULTY_GPT2 = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel

class Screened(torch.nn.Module):
    def forward(self, x):
        every = (x > -9).prod(dim=-1, dtype=torch.bool)
        return torch.nn.functional.gelu(x) * ~(~every).unsqueeze(-1)

torch.manual_seed(0)
model, tokens = GPT2LMHeadModel(GPT2Config(n_layer={layers})).train(), torch.randint(50257, (2, 32))
model.transformer.h[{layers} // 2].mlp.act = Screened()
"""
TRAINING_STEP = "torch.compile(model)(tokens, labels=tokens).loss.backward()\n"

LARGE_INPUT = """
import torch

def rows_all_valid(scores):
    every = (scores > 0).prod(dim=1, dtype=torch.bool)
    return ~every

scores = torch.randn({rows}, 4000)
"""
LARGE_CALL = "torch.compile(rows_all_valid)(scores)\n"
