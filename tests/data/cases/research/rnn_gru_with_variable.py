from torch.autograd import Variable
import torch
import torch.nn as nn

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 6, batch_first=True)

    def init_hidden(self, batch):
        weight = next(self.parameters()).data
        return Variable(weight.new(1, batch, 6).zero_())

    def forward(self, x):
        out, hidden = self.gru(x, self.init_hidden(x.size(0)))
        return out[:, -1], hidden

torch.manual_seed(0)
model, inputs = Encoder(), (torch.randn(2, 2, 4),)
result = torch.compile(model, fullgraph=True)(*inputs)
