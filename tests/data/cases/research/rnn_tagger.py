import torch
import torch.nn as nn
import torch.nn.functional as F

class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 4)
        self.lstm = nn.LSTM(4, 5, bidirectional=True)
        self.tag = nn.Linear(10, 3)

    def forward(self, words):
        self.lstm.flatten_parameters()
        states, _ = self.lstm(self.embed(words))
        return F.log_softmax(self.tag(states), dim=-1)

torch.manual_seed(0)
model, inputs = Tagger(), (torch.randint(20, (3, 2)),)
result = torch.compile(model, fullgraph=True)(*inputs)
