import torch
import torch.nn as nn

class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, x):
        if x.mean() > 0.5:
            y = self.left(x)
        elif x.mean() < -0.5:
            y = self.right(x)
        else:
            y = x[:, :2] * 2
        return y.relu()

torch.manual_seed(0)
model, inputs = Gate(), (torch.randn(3, 4),)
result = torch.compile(model, fullgraph=True)(*inputs)
