import torch
import transformers

def make():
    config = transformers.SwitchTransformersConfig(d_model=32, d_ff=32, num_layers=2, num_decoder_layers=2, num_heads=2, d_kv=16, vocab_size=128, num_experts=4, num_sparse_encoder_layers=1)
    return transformers.SwitchTransformersEncoderModel(config).eval()

def inputs():
    return (), dict(input_ids=torch.randint(3, 100, (2, 16)), attention_mask=(torch.arange(16) < torch.tensor([[16], [12]])).long())

torch.manual_seed(0)
model, (args, kwargs) = make(), inputs()
result = torch.compile(model, fullgraph=True)(*args, **kwargs)[0]
