"""The ops of detection models, with the arguments of `torchvision.ops`."""

from oneflow.vision.ops._deformable import deform_conv2d
from oneflow.vision.ops._regions import roi_align, roi_pool
from oneflow.vision.ops._suppression import batched_nms, nms

__all__ = ["batched_nms", "deform_conv2d", "nms", "roi_align", "roi_pool"]
