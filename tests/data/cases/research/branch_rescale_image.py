import torch
import torch.nn as nn

class Normalize(nn.Module):
    def forward(self, image, mask=None):
        if image.dim() == 3 and image.max() > 1:
            image = image / 255
        sign = 1.0 if image.mean() > 0.5 else -1.0
        return (image - 0.5) * sign

torch.manual_seed(0)
model, inputs = Normalize(), (torch.rand(3, 4, 4) * 255,)
result = torch.compile(model, fullgraph=True)(*inputs)
