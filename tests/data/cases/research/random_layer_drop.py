import random
import torch
import torch.nn as nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.keep = nn.Linear(4, 4), 0.8

    def forward(self, x):
        if self.training and random.random() < self.keep:
            x = x + self.fc(x)
        return x.tanh()

torch.manual_seed(0)
model, inputs = Block(), (torch.randn(2, 4),)
result = torch.compile(model, fullgraph=True)(*inputs)
