import numpy as np
import torch
import torch.nn as nn

class Warp(nn.Module):
    def grid(self, n):
        return torch.from_numpy(np.interp(np.arange(n), [0, n], [0.0, 1.0])).float()

    def forward(self, x):
        return (x * self.grid(x.shape[-1])).cumsum(-1)

torch.manual_seed(0)
model, inputs = Warp(), (torch.randn(2, 5),)
result = torch.compile(model, fullgraph=True)(*inputs)
