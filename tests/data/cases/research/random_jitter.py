import random
import torch
import torch.nn as nn

class Jitter(nn.Module):
    def forward(self, x):
        scale = random.choice([0.5, 1.0, 2.0])
        return x * scale + random.gauss(0, 0.1)

torch.manual_seed(0)
model, inputs = Jitter(), (torch.randn(2, 4),)
result = torch.compile(model, fullgraph=True)(*inputs)
