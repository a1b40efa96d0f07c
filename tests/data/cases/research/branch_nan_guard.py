import torch
import torch.nn as nn

class Checked(nn.Module):
    def forward(self, scores):
        weights = scores.softmax(-1)
        if torch.isnan(weights).any() or torch.isinf(weights).any():
            raise ValueError("attention weights are not finite")
        assert weights.max() <= 1, f"too large: {weights.max()}"
        return weights @ scores.T

torch.manual_seed(0)
model, inputs = Checked(), (torch.randn(3, 4),)
result = torch.compile(model, fullgraph=True)(*inputs)
