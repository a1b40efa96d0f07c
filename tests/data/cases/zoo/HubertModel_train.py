import torch
import transformers

def make():
    config = transformers.HubertConfig(hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2, vocab_size=128, num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2, conv_dim=[16, 16], conv_stride=[8, 4], conv_kernel=[8, 4])
    return transformers.HubertModel(config).train()

def inputs():
    return (), dict(input_values=torch.randn(2, 1600), attention_mask=(torch.arange(1600) < torch.tensor([[1600], [1200]])).long())

torch.manual_seed(0)
model, (args, kwargs) = make(), inputs()
result = torch.compile(model, fullgraph=True)(*args, **kwargs)[0]
