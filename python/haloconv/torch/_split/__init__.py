"""A volume split along depth over the processes of torch.distributed."""

from .model import SplitAlongDepth

__all__ = ["SplitAlongDepth"]
