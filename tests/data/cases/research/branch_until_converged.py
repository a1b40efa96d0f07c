import torch
import torch.nn as nn

def settle(u):
    while (u.sum(0) - 1).abs().max() > 1e-3:
        u = u / u.sum(1, keepdim=True)
        u = u / u.sum(0, keepdim=True)
    return u

class Sinkhorn(nn.Module):
    def forward(self, cost):
        return (settle((-cost).exp()) * cost).sum()

torch.manual_seed(0)
model, inputs = Sinkhorn(), (torch.rand(3, 3),)
result = torch.compile(model, fullgraph=True)(*inputs)
