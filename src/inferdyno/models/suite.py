"""The thirteen classifiers of `eval --suite`, and what it runs them on."""

SUITE = (
    "torchvision:convnext_tiny",
    "timm:deit_tiny_distilled_patch16_224",
    "torchvision:densenet121",
    "torchvision:efficientnet_b0",
    "torchvision:inception_v3",
    "timm:levit_128s",
    "torchvision:mnasnet1_0",
    "torchvision:mobilenet_v2",
    "torchvision:mobilenet_v3_small",
    "timm:mobilevit_xxs",
    "torchvision:resnet18",
    "torchvision:resnet50",
    "torchvision:squeezenet1_1",
)
SUITE_ENGINES = ("torch", "onnxruntime", "litert")
SUITE_DATA = "imagenetv2"
SUITE_DOWNLOADS = (
    "the weights of 13 classifiers (about 0.5 GB) from torchvision and Hugging Face, unless they "
    "are here already"
)
