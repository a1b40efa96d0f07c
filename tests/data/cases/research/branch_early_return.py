import torch
import torch.nn as nn

class MaskedLoss(nn.Module):
    def forward(self, error, mask):
        if mask.sum() == 0:
            return error.sum() * 0
        total = (error.abs() * mask).sum()
        return total / mask.sum()

torch.manual_seed(0)
model, inputs = MaskedLoss(), (torch.randn(6, requires_grad=True), torch.tensor([1.0, 0, 1, 1, 0, 0]))
result = torch.compile(model, fullgraph=True)(*inputs)
