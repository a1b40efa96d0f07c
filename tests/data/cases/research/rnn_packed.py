from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
import torch
import torch.nn as nn

class Sentences(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.out = nn.GRU(4, 5, batch_first=True), nn.Linear(5, 2)

    def encode(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]

    def forward(self, x, lengths):
        return self.out(self.encode(x.tanh(), lengths).sum(1))

torch.manual_seed(0)
model, inputs = Sentences(), (torch.randn(2, 3, 4), torch.tensor([2, 3]))
result = torch.compile(model, fullgraph=True)(*inputs)
