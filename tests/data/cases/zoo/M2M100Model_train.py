import torch
import transformers

def make():
    config = transformers.M2M100Config(d_model=32, encoder_ffn_dim=32, decoder_ffn_dim=32, encoder_layers=1, decoder_layers=1, encoder_attention_heads=2, decoder_attention_heads=2, vocab_size=128)
    return transformers.M2M100Model(config).train()

def inputs():
    return (), dict(input_ids=torch.randint(3, 100, (2, 16)), attention_mask=(torch.arange(16) < torch.tensor([[16], [12]])).long(), decoder_input_ids=torch.randint(3, 100, (2, 8)))

torch.manual_seed(0)
model, (args, kwargs) = make(), inputs()
result = torch.compile(model, fullgraph=True)(*args, **kwargs)[0]
