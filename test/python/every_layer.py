"""One small instance of every layer and loss, with arguments to call it on."""

import re

import torch

# A pattern of names, the constructor's arguments, and the inputs' shapes. "#" stands for as many
# spatial dimensions as the name says, and a range for labels. The first match counts.
_TABLE = [
    (r"Adaptive\w+Pool", (2,), ["2 4 #"]),
    (r"AdaptiveLog", (16, 5, [2]), ["3 16", range(3)]),
    (r"Fractional", (1, 3), ["2 4 #"]),
    (r"LPPool", (2, 2), ["2 4 #"]),
    (r"\w+Pool|Upsample$", (2,), ["2 4 #"]),
    (r"ConstantPad", (1, 0.5), ["2 4 #"]),
    (r"\w+Pad", (1,), ["2 4 #"]),
    (r"ConvTranspose", (4, 2, 2), ["2 4 #"]),
    (r"Conv", (4, 2, 3, 1, 1, 1, 1, True, "reflect"), ["2 4 #"]),
    (r"(Sync)?BatchNorm|InstanceNorm|LayerNorm|RMSNorm", (4,), ["2 4 #"]),
    (r"Dropout", (), ["2 4 #"]),
    (r"GroupNorm", (2, 4), ["2 4 3"]),
    (r"Pixel|ChannelShuffle|LocalResponse|Unfold|Upsampling", (2,), ["2 4 4 4"]),
    (r"Fold", (3, 2), ["2 4 4"]),
    (r"Unflatten", (1, (2, 2)), ["2 4"]),
    (r"Embedding$", (4, 2), [range(3)]),
    (r"Bilinear", (4, 4, 2), ["2 4", "2 4"]),
    (r"Linear|Threshold|(RNN|GRU|LSTM)(Cell)?$", (4, 3), ["2 4"]),
    (r"MultiheadAttention", (4, 2), ["3 2 4"] * 3),
    (r"TransformerEncoderLayer", (4, 2, 8, 0.1, "gelu", 1e-5, True), ["3 2 4"]),
    (r"TransformerDecoderLayer", (4, 2, 8), ["3 2 4"] * 2),
    (r"Transformer$", (4, 2, 1, 1, 8), ["3 2 4"] * 2),
    (r"CrossEntropy|NLLLoss$|MultiMargin", (), ["3 4", range(3)]),
    (r"Triplet|GaussianNLL|MarginRanking", (), ["3 4"] * 3),
    (r"CosineSimilarity|Pairwise|(?!CTC|CosineE|MultiLabelM|NLL)\w+Loss$", (), ["3 4"] * 2),
    (r"(Log)?Softm(ax|in)$", (1,), ["2 4"]),
    (
        r"\w*LU6?$|Hard|Soft(?!Margin)|Tanh|\w*Sigmoid|Mish|Flatten|Identity|\w+Dropout",
        (),
        ["2 4 6"],
    ),
]


def _input(described, name):
    if isinstance(described, range):
        return torch.tensor(described)
    rank = int(name[-2]) if re.search(r"\dd$", name) else 1
    return torch.rand([int(size) for size in described.replace("#", "4 " * rank).split()])


def every_layer(nn):
    """Yields each name, a layer of the library `nn` in evaluation mode, and PyTorch tensors."""
    for name in dir(torch.nn):
        row = next((row for row in _TABLE if re.match(row[0], name)), None)
        if row and not name.startswith("Lazy"):
            yield name, getattr(nn, name)(*row[1]).eval(), [_input(each, name) for each in row[2]]
