"""`inferdyno conv`: which convolution library is fastest for this shape?"""

from inferdyno.commands.conv_import import conv_import
from inferdyno.commands.conv_selector import conv_pick, conv_train
from inferdyno.commands.conv_sweep import conv_sweep

__all__ = ["conv_import", "conv_pick", "conv_sweep", "conv_train"]
