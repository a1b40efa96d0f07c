import torch
import torch.nn as nn

class Valid(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3, affine=False, track_running_stats=False)

    def forward(self, points, mask):
        kept = points[mask]
        return self.norm(kept).abs().sum(0)

torch.manual_seed(0)
model, inputs = Valid(), (torch.randn(5, 3), torch.tensor([True, False, True, True, False]))
result = torch.compile(model, fullgraph=True)(*inputs)
