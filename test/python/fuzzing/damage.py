"""Damages bytes in the ways that most often trip a parser."""

from __future__ import annotations

from random import Random

_EDGES = (0, 1, 0x7F, 0x80, 0xFF, 0x7FFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**64 - 1)


def damage(good: bytes, rng: Random) -> bytes:
    data = bytearray(good)
    for _ in range(rng.choice((1, 1, 1, 2, 3, 8))):
        # Headers lie at the ends.
        near = min(int(rng.expovariate(1 / 100)), len(data))
        at = rng.choice((near, len(data) - near, *[rng.randint(0, len(data))] * 2))
        count = rng.choice((1, 2, 4, 8, 30))
        match rng.choice(("bit", "bit", "byte", "byte", "edge", "edge", "drop", "copy", "cut")):
            case "bit":
                data[at : at + 1] = bytes(b ^ 1 << rng.randrange(8) for b in data[at : at + 1])
            case "byte":
                data[at : at + 1] = bytes([rng.choice(good or b"\0")])
            case "edge":
                value = rng.choice(_EDGES)
                width = rng.choice([n for n in (1, 2, 4, 8) if value < 256**n][:2])
                data[at : at + width] = value.to_bytes(width, rng.choice(("little", "big")))
            case "drop":
                del data[at : at + count]
            case "copy":
                start = rng.randint(0, len(good))
                data[at:at] = good[start : start + count] * rng.choice((1, 1, 600))
            case "cut":
                del data[at:]
    return bytes(data)
