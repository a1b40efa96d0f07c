import torch
import torch.nn as nn

class Pad(nn.Module):
    def forward(self, x):
        zeros = torch.FloatTensor(x.size(0), 2).fill_(0)
        padding = torch.autograd.Variable(zeros, requires_grad=False)
        return torch.cat([x, padding], 1).softmax(1)

torch.manual_seed(0)
model, inputs = Pad(), (torch.randn(2, 3),)
result = torch.compile(model, fullgraph=True)(*inputs)
