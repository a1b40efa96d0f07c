import torch
import transformers

def make():
    config = transformers.IBertConfig(hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2, vocab_size=128)
    return transformers.IBertModel(config).train()

def inputs():
    return (), dict(input_ids=torch.randint(3, 100, (2, 16)), attention_mask=(torch.arange(16) < torch.tensor([[16], [12]])).long())

torch.manual_seed(0)
model, (args, kwargs) = make(), inputs()
result = torch.compile(model, fullgraph=True)(*args, **kwargs)[0]
