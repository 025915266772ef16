"""Export the bundled ONNX examples. Needs torch and transformers; downloads nothing.

python scripts/make_onnx_examples.py
"""

from pathlib import Path

import torch
import transformers
from torch import nn
from torch.nn import functional

EXAMPLES = Path(__file__).parents[1] / "explorer" / "examples"
WIDTH = 16


class QuickGelu(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(1.702 * x)


class Mlp(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.fc1 = nn.Linear(WIDTH, 2 * WIDTH)
        self.act = activation
        self.fc2 = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.fc2(self.act(self.fc1(x)))


class Stack(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class InvertedResidual(nn.Module):
    """EfficientNet's block: three SiLUs, and a squeeze-excite gate that looks like a fourth."""

    def __init__(self, channels):
        super().__init__()
        wide = 2 * channels
        self.expand = nn.Sequential(nn.Conv2d(channels, wide, 1), nn.SiLU())
        self.depthwise = nn.Sequential(nn.Conv2d(wide, wide, 3, padding=1, groups=wide), nn.SiLU())
        self.se = nn.Sequential(
            *(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, 4, 1), nn.SiLU()),
            *(nn.Conv2d(4, wide, 1), nn.Sigmoid()),
        )
        self.project = nn.Conv2d(wide, channels, 1)

    def forward(self, x):
        wide = self.depthwise(self.expand(x))
        return x + self.project(wide * self.se(wide))


class EfficientNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.SiLU())
        self.blocks = nn.Sequential(*(InvertedResidual(8) for _ in range(4)))
        self.classifier = nn.Linear(8, 10)

    def forward(self, image):
        return self.classifier(
            functional.adaptive_avg_pool2d(self.blocks(self.stem(image)), 1).flatten(1)
        )


class Written(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class BufferAlpha(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("alpha", torch.full((1, 1), 1.702))

    def forward(self, x):
        return x * torch.sigmoid(self.alpha * x)


class Monitored(nn.Module):
    """Someone logs how open the gate is, which gives the sigmoid a second reader."""

    def forward(self, x):
        gate = torch.sigmoid(x)
        self.openness = gate.mean()
        return x * gate


class MissedMatches(nn.Module):
    """One site that onnxruntime fuses, and then the ways that people lose the fusion."""

    def __init__(self):
        super().__init__()
        self.textbook = Mlp(QuickGelu())
        self.divided = Mlp(Written(lambda x: x / (1 + torch.exp(-x))))
        self.buffer = Mlp(BufferAlpha())
        self.monitored = Mlp(Monitored())
        self.halved = Mlp(Written(lambda x: x * torch.sigmoid(x.half()).float()))
        self.biased = Mlp(Written(lambda x: x * torch.sigmoid(x + 1)))

    def forward(self, x):
        for block in self.children():
            x = block(x)
        return x, self.monitored.act.openness


class HiddenStates(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids, attention_mask=torch.ones_like(input_ids)).last_hidden_state


def export(name, module, sample, inputs, outputs, **options):
    # Wider than torch's own start, so that the activations reach the bend of the curve.
    for parameter in module.parameters():
        if parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter, nonlinearity="linear")
    torch.onnx.export(
        module.eval(),
        (sample,),
        EXAMPLES / name,
        input_names=inputs,
        output_names=outputs,
        opset_version=17,
        dynamo=False,
        **options,
    )


def main():
    torch.manual_seed(0)
    rows, tokens = torch.randn(8, WIDTH), torch.randint(0, 64, (1, 8))
    sizes = {
        "vocab_size": 64,
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_attention_heads": 2,
        "max_position_embeddings": 16,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "attn_implementation": "eager",
    }
    clip = transformers.CLIPTextModel(transformers.CLIPTextConfig(num_hidden_layers=4, **sizes))
    llama_sizes = transformers.LlamaConfig(num_hidden_layers=2, use_cache=False, **sizes)
    llama = transformers.LlamaModel(llama_sizes)
    export("clip_mlp.onnx", Stack(Mlp(QuickGelu()) for _ in range(2)), rows, ["x"], ["y"])
    export("clip_text.onnx", HiddenStates(clip), tokens, ["input_ids"], ["hidden_states"])
    export("llama.onnx", HiddenStates(llama), tokens, ["input_ids"], ["hidden_states"])
    export("efficientnet.onnx", EfficientNet(), torch.randn(1, 3, 32, 32), ["image"], ["logits"])
    export("missed_matches.onnx", MissedMatches(), rows, ["x"], ["y", "openness"])


if __name__ == "__main__":
    main()
