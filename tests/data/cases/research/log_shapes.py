import torch
import torch.nn as nn

class Verbose(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 2)

    def forward(self, x):
        print("input", x.shape)
        x = self.conv(x)
        print(f"after conv: {x.shape}, mean {x.mean().item():.3f}")
        return x.relu()

torch.manual_seed(0)
model, inputs = Verbose(), (torch.randn(1, 2, 5),)
result = torch.compile(model, fullgraph=True)(*inputs)
