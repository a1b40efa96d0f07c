import numpy as np
import torch
import torch.nn as nn

class Prune(nn.Module):
    def forward(self, w):
        magnitude = np.abs(w.detach().cpu().numpy())
        if np.max(magnitude) > 1:
            w = w * 0.5
        return w * torch.from_numpy(magnitude > np.mean(magnitude))

torch.manual_seed(0)
model, inputs = Prune(), (torch.randn(3, 4),)
result = torch.compile(model, fullgraph=True)(*inputs)
