import time
import torch
import torch.nn as nn

class Timed(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        start = time.time()
        y = self.fc(x).tanh()
        print("took", time.time() - start)
        return y

torch.manual_seed(0)
model, inputs = Timed(), (torch.randn(2, 4),)
result = torch.compile(model, fullgraph=True)(*inputs)
