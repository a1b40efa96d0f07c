import torch
import torch.nn as nn

class Forecast(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.RNN(3, 5, nonlinearity="relu"), nn.Linear(5, 1)

    def forward(self, series):
        h0 = torch.zeros(1, series.size(1), 5).to(series.device)
        return self.head(self.rnn(series, h0)[0][-1])

torch.manual_seed(0)
model, inputs = Forecast(), (torch.randn(3, 2, 3),)
result = torch.compile(model, fullgraph=True)(*inputs)
