"""The multi-head attention layer. `activation` exports it too, because PyTorch keeps it there."""

from __future__ import annotations

from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.nn import init
from oneflow.nn._multi_head import attend
from oneflow.nn.modules.linear import NonDynamicallyQuantizableLinear
from oneflow.nn.modules.module import Module
from oneflow.nn.parameter import Parameter

_SEPARATE = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` heads, and projects the result.

    Inputs are (length, batch, features), with the first two swapped if `batch_first`, or
    (length, features). `add_bias_kv` appends a learnt key and value, and `add_zero_attn` zeros.
    """

    __module__ = "oneflow.nn.modules.activation"  # for pickles

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: _C.dtype | None = None,
    ) -> None:
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"MultiheadAttention: {embed_dim=} and {num_heads=} must be positive")
        if embed_dim % num_heads:
            raise AssertionError(f"MultiheadAttention: {num_heads=} must divide {embed_dim=}")
        super().__init__()
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self._qkv_same_embed_dim = stacked = self.kdim == self.vdim == embed_dim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.batch_first = batch_first
        self.add_zero_attn = add_zero_attn

        def parameter(wanted: bool, *shape: int) -> Parameter | None:
            return Parameter(_C.empty(shape, device=device, dtype=dtype)) if wanted else None

        self.register_parameter("in_proj_weight", parameter(stacked, 3 * embed_dim, embed_dim))
        for name, size in zip(_SEPARATE, (embed_dim, self.kdim, self.vdim), strict=True):
            self.register_parameter(name, parameter(not stacked, embed_dim, size))
        self.register_parameter("in_proj_bias", parameter(bias, 3 * embed_dim))
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self.bias_k = parameter(add_bias_kv, 1, 1, embed_dim)
        self.bias_v = parameter(add_bias_kv, 1, 1, embed_dim)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name in ("in_proj_weight",) if self._qkv_same_embed_dim else _SEPARATE:
            init.xavier_uniform_(getattr(self, name))
        for bias in (self.in_proj_bias, self.out_proj.bias):
            if bias is not None:
                init.zeros_(bias)
        for bias in (self.bias_k, self.bias_v):
            if bias is not None:
                init.xavier_normal_(bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the output and the attention weights. It is faster without `need_weights`.

        A float mask is added to the scores, and True in a bool mask hides a key.
        `key_padding_mask` is (batch, keys). `attn_mask` is (queries, keys) or
        (batch * heads, queries, keys), and `is_causal` promises that it is the causal one.
        """
        stacked = self._qkv_same_embed_dim
        weight = self.in_proj_weight if stacked else [getattr(self, name) for name in _SEPARATE]
        return attend(
            (query, key, value),
            (weight, self.in_proj_bias),
            (self.out_proj.weight, self.out_proj.bias),
            width=self.embed_dim,
            heads=self.num_heads,
            batch_first=self.batch_first,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0,
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
            need_weights=need_weights,
            average_attn_weights=average_attn_weights,
        )
