import torch
import torch.nn as nn

class MaxNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        h = self.fc(x)
        norm = h.norm()
        if norm.item() > 2.0:
            # keep the activations bounded
            h = h * (2.0 / norm)
        return h

torch.manual_seed(0)
model, inputs = MaxNorm(), (torch.randn(3, 4) * 5,)
result = torch.compile(model, fullgraph=True)(*inputs)
